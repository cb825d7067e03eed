import subprocess
import sys
from pathlib import Path

import pytest

import pliant
from pliant.tuning import JSONDatabase, Record, TuningWarning
from tests.compiler.tuning.models import TARGET, kernels, network

GOLDEN = Path(__file__).parents[3] / "golden" / "golden.jsonl"
LINE = '{"version": 1, "workload": "key", "target": "cpu", "seconds": %s, "trace": []}'
pytestmark = pytest.mark.filterwarnings("error::pliant.tuning.TuningWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records.jsonl"


def times(database):
    return [record.seconds for record in database.top_k("key", "cpu", 1000)]


def test_a_file_from_the_first_release_still_applies():
    """If this fails, keys or loop names have changed, and so every user's file is out of date."""
    exe = pliant.compile(network(), target=TARGET, database=JSONDatabase(GOLDEN))
    assert {name: f.schedule for name, f in kernels(exe).items()} == {
        "matmul_relu": "tuned: tile 0 rows=4 vectors=3; reorder columns rows; parallel columns",
        "abs": "tuned: split i0 8; parallel i0.o",
    }


def test_records_outlive_the_object_and_reach_other_readers(path):
    reader, record = JSONDatabase(path), Record("key", "cpu", [["split", "ü", 2]], 0.5, "task", 3)
    assert reader.query("key", "cpu") is None and not path.exists()
    JSONDatabase(path).commit(record)
    assert reader.query("key", "cpu") == record


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_that_an_editor_saved(path, encoding, newline):
    path.write_bytes(newline.join(["", LINE % 2, "  ", LINE % 1]).encode(encoding))
    JSONDatabase(path).commit(Record("key", "cpu", [], 3))
    assert times(JSONDatabase(path)) == [1, 2, 3]


def test_a_line_that_a_data_frame_has_been_through(path):
    line = (LINE % "null").replace("[]", '[["split", "i0", 4.0]], "trials": 2.0, "task_name": null')
    path.write_text(line)
    record = JSONDatabase(path).query("key", "cpu")
    assert repr((record.trace, record.trials, record.seconds)) == "([['split', 'i0', 4]], 2, None)"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ((LINE % 1)[:30], "not one whole JSON object"),
        ("\0\0\0", "not one whole JSON object"),
        ("[" * 100_000, "not one whole JSON object"),
        ("[1]", "not a tuning record"),
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "workload": "key"}', "no target"),
        (LINE % "NaN", "seconds"),
        (LINE % '"1"', "seconds"),
        (LINE % -1, "seconds"),
        ((LINE % 1).replace("[]", "[3]"), "list of steps"),
        ((LINE % 1).replace('"key"', "7"), "workload"),
    ],
    ids=range(11),
)
def test_a_damaged_line_is_skipped_and_named(path, line, reason):
    path.write_text(f"{LINE % 2}\n\n{line}\n{LINE % 3}\n")
    with pytest.warns(TuningWarning, match=f"records.jsonl, line 3: .*{reason}"):
        database = JSONDatabase(path)
    assert times(database) == [2, 3]


def test_a_stale_record_is_named_by_its_line(path):
    path.write_text(GOLDEN.read_text().replace('"i0"', '"gone"'))
    with pytest.warns(TuningWarning, match="line 2: skipped a record that no longer applies"):
        exe = pliant.compile(network(), target=TARGET, database=JSONDatabase(path))
    assert kernels(exe)["abs"].schedule.startswith("default")


def test_half_a_line_from_a_killed_writer_spoils_no_other(path):
    path.write_text(f"{LINE % 1}\n{LINE[:40]}")
    with pytest.warns(TuningWarning, match="line 2"):
        database = JSONDatabase(path)
    database.commit(Record("key", "cpu", [], 2))
    assert times(database) == [1, 2]


def test_two_writers_lose_nothing(path):
    script = """if True:
        import sys
        from pliant.kernels.schedule.databases.json_database import JSONDatabase, Record
        database = JSONDatabase(sys.argv[1])
        print(flush=True), sys.stdin.read()
        for n in range(int(sys.argv[2]), 60, 2):
            database.commit(Record("key", "cpu", [["split", "i" * 20_000, 2]], n))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", script, path, n], **pipes) for n in "01"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0]
    assert times(JSONDatabase(path)) == list(range(60))


def test_what_is_no_tuning_file_is_refused(path):
    path.write_bytes(network().SerializeToString())
    with pytest.raises(pliant.FileError, match="not a tuning file"):
        JSONDatabase(path)
    with pytest.raises(pliant.FileError, match="cannot read"):
        JSONDatabase(path.parent)
    with pytest.raises(pliant.FileError, match="cannot write"):
        JSONDatabase(path.parent / "missing" / "r.jsonl").commit(Record("key", "cpu", []))
