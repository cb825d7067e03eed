import numpy as np
import pytest

from pliant.vm.io.strings import StringTable

WORDS = [f"word{number}" for number in range(60)]


@pytest.mark.parametrize("known", [0, 3, 40])
def test_equal_texts_have_one_index_however_they_arrive(known):
    base, rng = StringTable(WORDS[:known]), np.random.default_rng(known)
    table, seen = StringTable(base=base), dict(zip(WORDS, range(known)))
    for count in 0, 2, 1, 9, 0, 50, 7, 200, 3:
        texts = rng.choice(np.array(WORDS, object), (count, 1))
        indices = table.encode(texts)
        assert table.decode(indices).tolist() == texts.tolist()
        assert all(seen.setdefault(t, i) == i for t, i in zip(texts.flat, indices.flat))
    assert table.decode(np.array([*seen.values()])).tolist() == [*seen]
    assert StringTable(base=base).encode(np.array(["new"], object)).tolist() == [known]


def test_texts_that_come_again_take_no_room():
    table, texts = StringTable(), np.array(WORDS, object)
    for _ in range(10):
        table.encode(texts)
    assert table.encode(np.array(["new"], object)).tolist() == [len(WORDS)]
