"""Schedule one of MiniLM's matmuls by hand, tune the other kernels, and compile with both.

python examples/hand_schedule.py [SECONDS_OF_TUNING]
"""

import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import pliant
from pliant.tuning import JSONDatabase, OrderedUnionDatabase, Schedule, ScheduleFnDatabase, tune

RECORDS = Path("build/minilm.jsonl")

by_hand = ScheduleFnDatabase()


@by_hand.register(op_types="MatMul", shape=(384, 1536))
def feed_forward(sch: Schedule) -> None:
    """Each thread takes whole blocks of columns, so that it reads only its own weights."""
    sch.tile(depth=384, block_rows=96)
    sch.reorder("columns", "rows")
    sch.parallel("columns")


def tokens(length: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def main() -> None:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    budget = float(sys.argv[1]) if sys.argv[1:] else 20
    RECORDS.parent.mkdir(exist_ok=True)
    database = OrderedUnionDatabase(by_hand, JSONDatabase(RECORDS))

    print(f"Tuning for {budget:g} s, into {RECORDS} ...\n")
    tune(model, [tokens(16), tokens(128)], database, budget=budget)
    exe = pliant.compile(model, database=database)

    distinct = {f.workload: f for f in reversed(exe.packed_functions) if f.kind == "kernel"}
    for function in sorted(distinct.values(), key=lambda f: f.index):
        print(f"{function.name:34}{function.schedule}")
    assert {f.schedule.partition(":")[0] for f in distinct.values()} == {"schedule_fn", "tuned"}

    ours, usual = (
        pliant.VirtualMachine(each).run(tokens(77))["last_hidden_state"]
        for each in (exe, pliant.compile(model))
    )
    np.testing.assert_allclose(ours, usual, atol=1e-4)
    print(f"\nThe results differ from the default's by at most {np.abs(ours - usual).max():.1g}.")


if __name__ == "__main__":
    main()
