"""Embed a data set with Ray Data. The model is compiled once, and each actor loads the .plx.

The weights are a mapped file, so the actors on one machine share one copy. On a cluster, put the
file where every node can read it, and compile for the oldest CPU, as with target="cpu:x86-64-v3".
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

# This example keeps to its own machine. Ray reads these as it is imported.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this means loopback only.

import numpy as np
import ray
from huggingface_hub import hf_hub_download
from sentence_search import COMPILED, REPO, embed, load_tokenizer

import pliant

ACTORS = 2


class Embedder:
    def __init__(self, path: Path, tokenizer_path: str) -> None:
        self.vm = pliant.VirtualMachine(pliant.load(path), threads=1)  # Ray hands out the cores.
        self.tokenizer = load_tokenizer(tokenizer_path)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {**batch, "vector": embed(self.vm, self.tokenizer, batch["text"].tolist())}


@contextmanager
def local_ray() -> Iterator[None]:
    """Even with usage stats off, Ray asks the clouds' metadata services where it is running,
    unless its home folder holds a cluster's description. So it gets one of its own."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ["HOME"] = home
        with ray.init("local", num_cpus=ACTORS + 1, include_dashboard=False):
            yield


def main() -> None:
    COMPILED.parent.mkdir(exist_ok=True)
    pliant.compile(hf_hub_download(REPO, "onnx/model.onnx")).save(COMPILED)
    setup = COMPILED.resolve(), hf_hub_download(REPO, "tokenizer.json")
    parts = (
        ["A child", "The old sailor", "My neighbour's dog", "An engineer from Lisbon"],
        ["found", "painted", "ran away from", "wrote a long and angry letter about"],
        ["a boat", "the bridge", "a bowl of soup", "the last train of the night"],
    )
    texts = [" ".join(words) + "." for words in product(*parts)]

    with local_ray():
        data = ray.data.from_items([{"text": text} for text in texts], override_num_blocks=8)
        pool = ray.data.ActorPoolStrategy(size=ACTORS)
        options = {"fn_constructor_args": setup, "compute": pool, "batch_size": 8, "num_cpus": 1}
        rows = data.map_batches(Embedder, **options).take_all()

    # The actors must have given what one process gives.
    assert sorted(row["text"] for row in rows) == sorted(texts)
    expected = Embedder(*setup)({"text": np.array([row["text"] for row in rows])})["vector"]
    np.testing.assert_allclose([row["vector"] for row in rows], expected, atol=1e-5)
    print(f"{ACTORS} actors embedded {len(rows)} texts, and agree with a single process.")


if __name__ == "__main__":
    main()
