"""Ordinary uses of libraries that call ONNX Runtime. Nothing here knows of Pliant.

python uses.py NAME MODELS RESULTS.npz
"""

import shutil
import sys
from pathlib import Path

import numpy as np

TEXTS = ["A cat sat on the mat.", "Compilers turn graphs into loops, ahead of time.", "Hi"]
TOKENIZER = ["config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def minilm():
    """The model and its tokenizer side by side, as the libraries' own downloads leave them."""
    from huggingface_hub import hf_hub_download

    (folder := MODELS / "minilm" / "onnx").mkdir(parents=True, exist_ok=True)
    for name in *TOKENIZER, "vocab.txt", "onnx/model.onnx":
        if not (folder / Path(name).name).exists():
            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / Path(name).name)
    return folder


def t5():
    from optimum.exporters.onnx import main_export

    if not (folder := MODELS / "t5-small").exists():
        task = "text2text-generation-with-past"
        main_export("google-t5/t5-small", MODELS / "partial", task=task, do_validation=False)
        (MODELS / "partial").rename(folder)
    return folder


def fastembed():
    from fastembed import TextEmbedding

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, cache_dir=str(MODELS), specific_model_path=str(minilm()))
    return {
        "vectors": list(model.embed(TEXTS)),
        "from_workers": list(model.embed(TEXTS, batch_size=1, parallel=2)),
    }


def chromadb():
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

    ONNXMiniLM_L6_V2.DOWNLOAD_PATH = minilm().parent
    return {"vectors": ONNXMiniLM_L6_V2()(TEXTS)}


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    return {"vectors": SentenceTransformer(str(minilm()), backend="onnx").encode(TEXTS)}


def optimum_features():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(minilm())
    batch = AutoTokenizer.from_pretrained(minilm())(TEXTS, padding=True, return_tensors="pt")
    results = {"shapes": repr(model.input_shapes)}
    for model.use_io_binding in False, True:
        results[f"bound={model.use_io_binding}"] = model(**batch).last_hidden_state
    return results


def optimum_generation(merged=True):
    import torch
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    prompts = [f"translate English to German: {text}" for text in TEXTS[:2]]
    batch = AutoTokenizer.from_pretrained(t5())(prompts, padding=True, return_tensors="pt")
    model = ORTModelForSeq2SeqLM.from_pretrained(t5(), use_merged=merged)
    results = {}
    for model.use_io_binding in False, True:
        assert model.decoder.use_io_binding == model.use_io_binding
        for beams in 1, 2:
            given = {"num_beams": beams, "return_dict_in_generate": True, "output_logits": True}
            found = model.generate(**batch, max_new_tokens=12, **given)
            key = f"bound={model.use_io_binding} beams={beams}"
            results |= {
                f"tokens {key}": found.sequences,
                f"logits {key}": torch.stack(found.logits),
            }
    return results


def optimum_generation_unmerged():
    return optimum_generation(merged=False)


def piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    paths = [hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")]
    # Without noise, since the two runtimes draw other random numbers.
    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = PiperVoice.load(*paths).synthesize(" ".join(TEXTS[:2]), quiet)
    return {"audio": np.concatenate([chunk.audio_float_array for chunk in chunks])}


def speech():
    """Piper's, between silences, at 16 kHz. The first run saves it, so both hear the same."""
    if not (path := MODELS / "speech.npy").exists():
        audio = piper()["audio"]
        audio = np.interp(np.arange(0, len(audio), 22050 / 16000), np.arange(len(audio)), audio)
        np.save(path, np.pad(audio, 512 * 60)[: 512 * 280].astype(np.float32))
    return np.load(path)


def faster_whisper():
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(speech())]
    assert spans
    return {"spans": spans, "chances": get_vad_model()(speech()[: len(speech()) // 512 * 512])}


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(speech())
    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(audio, model)]
    assert spans
    return {"spans": spans, "chances": model.audio_forward(audio, 16000)}


def magika():
    from magika import Magika

    found = Magika().identify_paths([Path(__file__), minilm() / "config.json"])
    return {"labels": [str(x.output.label) for x in found], "scores": [x.score for x in found]}


def rapidocr():
    import cv2
    from rapidocr_onnxruntime import RapidOCR

    image = np.full((160, 640, 3), 255, np.uint8)
    for row, text in (60, "Hello world"), (130, "Invoice 12345"):
        cv2.putText(image, text, (20, row), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 3)
    boxes, texts, scores = zip(*RapidOCR()(image)[0])
    return {"boxes": boxes, "texts": texts, "scores": scores}


def skl2onnx():
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType
    from skl2onnx.helpers import collect_intermediate_steps
    from skl2onnx.helpers.onnx_helper import select_model_inputs_outputs
    from sklearn.datasets import load_iris
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, y = load_iris(return_X_y=True)
    x = x.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y)
    model = to_onnx(pipeline, x[:1])
    steps = collect_intermediate_steps(pipeline, "iris", [("X", FloatTensorType([None, 4]))])
    models = model, select_model_inputs_outputs(model, "variable"), steps[0]["onnx_step"]
    (labels, maps), (cut,), (step,) = (
        InferenceSession(each.SerializeToString()).run(None, {"X": x}) for each in models
    )
    return {"labels": labels, "chances": [[*m.values()] for m in maps], "cut": cut, "step": step}


def quantization():
    """ONNX Runtime's own tools. Calibration runs sessions, and 4 bits need its native module."""
    import onnx
    from onnxruntime import InferenceSession, quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        g (float[n, 64] x) => (float[n, 32] y) { p = MatMul(x, w)  y = Relu(p) }""")
    weights, feed = rng.standard_normal((64, 32), "f"), {"x": rng.standard_normal((8, 64), "f")}
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "float.onnx")

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quant_pre_process("float.onnx", "ready.onnx")
    quantization.quantize_dynamic("ready.onnx", "dynamic.onnx")
    quantization.quantize_static("ready.onnx", "static.onnx", Reader())
    (rounder := MatMulNBitsQuantizer(model, block_size=32)).process()
    onnx.save(rounder.model.model, "int4.onnx")
    names = "dynamic", "static", "int4"
    return {name: InferenceSession(f"{name}.onnx").run(None, feed)[0] for name in names}


if __name__ == "__main__":
    MODELS = Path(sys.argv[2])
    np.savez(sys.argv[3], **globals()[sys.argv[1]]())
    print(sys.modules["onnxruntime"].InferenceSession.__module__)
