"""A binary Tree-LSTM as a recursive function. One executable takes trees of any shape.

python examples/tree_lstm.py
"""

import numpy as np

import pliant
from pliant import ir

WORDS, WIDTH = 100, 32
rng = np.random.default_rng(0)
EMBEDDINGS = rng.normal(size=(WORDS, WIDTH)).astype(np.float32)
# From both children's states to the input, output and two forget gates, and the new memory.
WEIGHTS = rng.normal(scale=0.2, size=(2 * WIDTH, 5 * WIDTH)).astype(np.float32)
LEAF = -1


def build() -> ir.Builder:
    """A tree is a table with a row for each node: its two children, or LEAF and a word."""
    b = ir.Builder()
    embeddings, weights = b.constant(EMBEDDINGS), b.constant(WEIGHTS)
    table, state = ("int64", ["nodes", 2]), ("float32", [WIDTH])

    @b.function([table, ("int64", [])], results=[state, state])
    def encode(tree, node):
        row = b.op("Gather", tree, node)
        first, second = b.op("Gather", row, 0), b.op("Gather", row, 1)

        def leaf():
            memory = b.op("Gather", embeddings, second)
            return b.op("Tanh", memory), memory

        def parent():
            (left, left_memory), (right, right_memory) = encode(tree, first), encode(tree, second)
            mixed = b.op("MatMul", b.op("Concat", left, right, axis=0), weights)
            *gates, new = b.op("Split", mixed, outputs=5, num_outputs=5)
            shown, *kept = (b.op("Sigmoid", gate) for gate in gates)
            sources = b.op("Tanh", new), left_memory, right_memory
            memory = b.op("Sum", *(b.op("Mul", *pair) for pair in zip(kept, sources)))
            return b.op("Mul", shown, b.op("Tanh", memory)), memory

        return b.if_(b.op("Equal", first, LEAF), leaf, parent)

    hidden, _ = encode(b.input("tree", *table), 0)
    b.output("hidden", hidden)
    return b


def with_numpy(tree: np.ndarray, node: int = 0) -> tuple[np.ndarray, np.ndarray]:
    first, second = tree[node]
    if first == LEAF:
        return np.tanh(EMBEDDINGS[second]), EMBEDDINGS[second]
    (left, left_memory), (right, right_memory) = with_numpy(tree, first), with_numpy(tree, second)
    *gates, new = np.split(np.concatenate([left, right]) @ WEIGHTS, 5)
    shown, *kept = 1 / (1 + np.exp(-np.array(gates)))
    memory = kept[0] * np.tanh(new) + kept[1] * left_memory + kept[2] * right_memory
    return shown * np.tanh(memory), memory


def random_tree(leaves: int) -> np.ndarray:
    rows, counts = [], [leaves]
    for count in counts:  # Children join the list as it is walked.
        if count == 1:
            rows.append((LEAF, rng.integers(WORDS)))
        else:
            rows.append((len(counts), len(counts) + 1))
            on_left = rng.integers(1, count)
            counts += [on_left, count - on_left]
    return np.array(rows)


def main() -> None:
    vm = pliant.VirtualMachine(pliant.compile(build()))
    for leaves in 1, 2, 7, 300:
        tree = random_tree(leaves)
        error = np.abs(vm.run({"tree": tree})["hidden"] - with_numpy(tree)[0]).max()
        print(f"{leaves:3} leaves: differs from numpy by {error:.1e}")
        assert error < 1e-5


if __name__ == "__main__":
    main()
