import dataclasses
import pickle

import pytest

from pliant.kernels.base.record import Record


class Point(Record):
    x: int
    y: int = 2
    tags: tuple = dataclasses.field(default_factory=tuple, repr=False, compare=False)


def test_it_behaves_as_a_frozen_dataclass():
    point = Point(1, tags=("a",))
    assert point == Point(y=2, x=1) == Point._of({"x": 1}) != Point(1, 3)
    assert point != (1, 2)
    assert len({point, Point(1)}) == 1
    assert repr(point) == "Point(x=1, y=2)"
    assert dataclasses.astuple(dataclasses.replace(point, y=5)) == (1, 5, ("a",))
    assert vars(pickle.loads(pickle.dumps(point))) == vars(point)
    with pytest.raises(dataclasses.FrozenInstanceError):
        point.x = 3
    with pytest.raises(dataclasses.FrozenInstanceError):
        del point.x


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), ((1, 2, (), 4), {}), ((1,), {"x": 1}), ((1,), {"z": 1})]
)
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError, match="Point takes x, y, tags"):
        Point(*values, **named)


def test_a_frozen_dataclass_can_extend_it():
    @dataclasses.dataclass(frozen=True)
    class Labelled(Point):
        label: str = ""

    assert dataclasses.astuple(Labelled(1, label="a")) == (1, 2, (), "a")
