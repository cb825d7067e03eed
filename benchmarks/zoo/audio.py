"""Speech synthesis, recognition and detection."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.engines import Array, Feed, OnnxRuntime
from benchmarks.zoo.sources import Built, from_hub, from_torch, from_wheel, pretrained

# Sentences as the IPA phonemes that text-to-speech models take.
PHONEMES = (
    "həlˈoʊ wˈɜːld.",
    "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚɹ ɐ lˈɪɾəl ˈæftɚ sˈɪks.",
    (
        "ɐ kəmpˈaɪlɚ tɹænslˈeɪts ɐ pɹˈoʊɡɹæm fɹʌm wˈʌn lˈæŋɡwɪdʒ ˌɪntʊ ɐnˈʌðɚ, "
        "jˈuːʒuːəli sˌoʊ ðæt ɐ məʃˈiːn kæn ɹˈʌn ɪt kwˈɪkli."
    ),
)

PIPER_REPO = "rhasspy/piper-voices"
PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def piper_feed(sentences: Sequence[str]) -> Feed:
    """Piper's inputs for a batch of IPA sentences, with both noise scales at zero."""
    config = Path(hf_hub_download(PIPER_REPO, PIPER_FILE + ".json"))
    id_of = json.loads(config.read_text(encoding="utf-8"))["phoneme_id_map"]
    rows = [[id_of[symbol][0] for symbol in "_".join(f"^{s}$")] for s in sentences]
    longest = max(map(len, rows))
    return {
        "input": np.array([row + [0] * (longest - len(row)) for row in rows], np.int64),
        "input_lengths": np.array([len(row) for row in rows], np.int64),
        "scales": np.array([0, 1, 0], np.float32),  # noise, duration, duration noise
    }


def speech() -> Array:
    """About ten seconds of English at 16 kHz, spoken by Piper."""
    # One thread, so that recorded inputs do not depend on the core count.
    voice = OnnxRuntime(Path(hf_hub_download(PIPER_REPO, PIPER_FILE)), threads=1)
    audio = np.concatenate([voice.run(piper_feed([s]))[0].ravel() for s in PHONEMES])
    length = len(audio) * 16000 // 22050
    return np.asarray(np.fft.irfft(np.fft.rfft(audio), length) * length / len(audio), np.float32)


def whisper_encoder(path: Path) -> Built:
    """Whisper-tiny's encoder, on 30-second log-mel spectrograms of speech."""
    from transformers import WhisperFeatureExtractor

    repo = "openai/whisper-tiny"
    audio = speech()
    clips = [np.tile(audio, 3), audio, audio[16000:], audio[:48000]]
    extract = WhisperFeatureExtractor.from_pretrained(repo)
    mel = extract(clips, sampling_rate=16000, return_tensors="np")["input_features"]
    reference = from_torch(
        path,
        pretrained("AutoModel", repo).encoder,
        exporter="torchscript",
        example={"input_features": mel},
        axes={"input_features": {0: "batch"}, "last_hidden_state": {0: "batch"}},
        outputs=["last_hidden_state"],
    )
    return Built({f"{n}x3000": {"input_features": mel[:n]} for n in (1, 2, 3)}, reference)


def piper(path: Path) -> Built:
    """Piper (VITS) text to speech, as published. The output's length depends on the data."""
    from_hub(path, PIPER_REPO, PIPER_FILE)
    cases = {}
    for sentences in [*([s] for s in PHONEMES), PHONEMES[:2]]:
        feed = piper_feed(sentences)
        batch, length = feed["input"].shape
        cases[f"{batch}x{length}" + "-padded" * (batch > 1)] = feed
    return Built(cases)


def silero_vad(path: Path) -> Built:
    """The Silero voice detector, as published. An If picks the network for the sample rate."""
    from_wheel(path, "silero-vad==6.3", "silero_vad/data/silero_vad.onnx")
    detector = OnnxRuntime(path, threads=1)
    audio = speech()

    def stream(batch: int, rate: int, earlier_chunks: int) -> Feed:
        """One 32 ms chunk plus 4 ms of context, with the state left by the chunks before it."""
        rows = np.stack([np.roll(audio, -7001 * i)[:: 16000 // rate] for i in range(batch)])
        hop, width = rate * 32 // 1000, rate * 36 // 1000
        state = np.zeros((2, batch, 128), np.float32)
        for start in range(0, (earlier_chunks + 1) * hop, hop):
            chunk = rows[:, start : start + width]
            feed = {"input": chunk, "state": state, "sr": np.array(rate, np.int64)}
            state = detector.run(feed)[1]
        return feed

    return Built(
        {
            "16k-1x576-first": stream(1, 16000, 0),
            "16k-7x576": stream(7, 16000, 10),
            "16k-32x576": stream(32, 16000, 10),
            "8k-1x288": stream(1, 8000, 10),
        }
    )
