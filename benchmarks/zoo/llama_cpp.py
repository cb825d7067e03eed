"""A Llama checkpoint as llama.cpp takes it: a GGUF file, rounded by its own quantiser to Q4_0."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

import ml_dtypes  # noqa: F401  (It teaches numpy bfloat16, in which checkpoints come.)
import numpy as np


def write_q4_0(repo: str, path: Path) -> None:
    import llama_cpp

    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        whole, rounded = (Path(scratch) / name for name in ("float32.gguf", "q4_0.gguf"))
        _write_float32(repo, whole)
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
        if llama_cpp.llama_model_quantize(bytes(whole), bytes(rounded), options):
            raise RuntimeError(f"llama.cpp could not quantise {repo}")
        rounded.replace(path)


def _write_float32(repo: str, path: Path) -> None:
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config, tokenizer = (
        json.loads(Path(hf_hub_download(repo, name)).read_bytes())
        for name in ("config.json", "tokenizer.json")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    words, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(sorted(words, key=words.get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(hf_hub_download(repo, "model.safetensors")).items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, not halves.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), weights.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
