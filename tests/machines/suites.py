"""What is run on each foreign machine. PLIANT_EVERY=1 takes every node test, and more graphs."""

import os
import sys

import numpy as np
from huggingface_hub import hf_hub_download

import pliant
from benchmarks.engines import OnnxRuntime, relative_error
from tests.conformance import node_cases
from tests.property.recipes import FAMILIES, random_graph

EVERY = int(os.environ.get("PLIANT_EVERY", "12"))
SHARDS = 2 if EVERY > 1 else 8
ZIG = sys.executable, "-m", "ziglang"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def check_node_cases(machine, target, shard):
    cases = [case for case in node_cases.cases() if case.name not in node_cases.listed()]
    cases = cases[::EVERY][shard::SHARDS]
    jobs = [(pliant.compile(case.model, target=target), node_cases.feeds(case)) for case in cases]
    faults = []
    for case, runs in zip(cases, machine.results(jobs), strict=True):
        outcome = "refused", runs
        if not isinstance(runs, pliant.Error):
            names = [output.name for output in case.model.graph.output]
            outcome = node_cases.compared(case, [[run[name] for name in names] for run in runs])
        if outcome[0] != "passes":
            faults.append(f"{case.name} {outcome[0]}: {outcome[1]}")
    assert not faults, "\n".join(faults)


def check_random_graphs(machine, target, shard):
    seeds = range(shard, 24 // EVERY, SHARDS)
    graphs = [(name, seed, *random_graph(seed, name)) for name in FAMILIES for seed in seeds]
    jobs = [
        (pliant.compile(m, target=target), [feed for feed, _ in runs]) for *_, m, runs in graphs
    ]
    for (family, seed, _, runs), found in zip(graphs, machine.results(jobs), strict=True):
        assert not isinstance(found, pliant.Error), (family, seed, found)
        for (_, outputs), results in zip(runs, found, strict=True):
            for name, expected in outputs.items():
                expected.check(results[name], f"{name} of {family} {seed}")


def minilm(file="model.onnx"):
    """Its path, inputs for two sentences, and ONNX Runtime's outputs."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    ids = np.array([[101, 1996, 4937, 2003, 6680, 1012, 102], [101, 7592, 2088, 102, 0, 0, 0]])
    feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": ids * 0}
    return path, feed, OnnxRuntime(path, 1).run(feed)


def assert_near(results, expected, tolerance=1e-5):
    assert not isinstance(results, pliant.Error), results
    assert relative_error([*results[0].values()], expected) < tolerance
