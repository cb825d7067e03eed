"""Records in a JSON Lines file, which only ever grows."""

from __future__ import annotations

import codecs
import json
import os
from pathlib import Path

from pliant.kernels.base.errors import FileError, ScheduleError
from pliant.kernels.base.system import host
from pliant.kernels.schedule.databases.database import (
    Database,
    MemoryDatabase,
    Record,
    check_record,
    warn,
)

VERSION = 1
_REQUIRED = ("workload", "target", "trace")
_FIELDS = ("task_name", "workload", "target", "seconds", "trials", "trace")
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class JSONDatabase(Database):
    """The file is made by the first commit. Several processes may read and write it at once."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise FileError(f"expected the path of a tuning file, not {type(path).__name__}")
        self._path = Path(path).absolute()
        self._name = os.fsdecode(path)
        self._stamp: tuple[int, ...] = ()
        self._memory = MemoryDatabase()
        self._warned: set[str] = set()
        self._refresh()

    def commit(self, record: Record) -> None:
        fields = {name: getattr(check_record(record), name) for name in _FIELDS}
        line = json.dumps({"version": VERSION, **fields}) + "\n"
        try:
            with self._path.open("a+b") as file, host.locked(file, is_shared=False):
                file.seek(0)
                encoding = _encoding(file.read(2))
                newline = "\n".encode(encoding)
                file.seek(max(0, file.seek(0, os.SEEK_END) - len(newline)))
                # A writer that was killed left part of a line, which must not swallow this one.
                start = b"" if file.read() in (b"", newline) else newline
                file.write(start + line.encode(encoding))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise FileError(f"cannot write to {self._name}: {error.strerror}") from None

    def top_k(self, workload: str, target: str, k: int) -> list[Record]:
        self._refresh()
        return self._memory.top_k(workload, target, k)

    def _refresh(self) -> None:
        stamp: tuple[int, ...]
        try:
            status = self._path.stat()
            if (stamp := (status.st_ino, status.st_size, status.st_mtime_ns)) == self._stamp:
                return
            with self._path.open("rb") as file, host.locked(file, is_shared=True):
                file.seek(0)
                data = file.read()
        except FileNotFoundError:
            stamp, data = (), b""
        except OSError as error:
            raise FileError(f"cannot read {self._name}: {error.strerror}") from None
        self._memory, self._stamp = self._parse(data), stamp

    def _parse(self, data: bytes) -> MemoryDatabase:
        text = data.decode(_encoding(data), "replace")
        memory, problems = MemoryDatabase(), []
        for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n")):
            source = f"{self._name}, line {number + 1}"
            # Files that were joined may each have had a byte order mark.
            if line := line.replace("\ufeff", "").strip():
                try:
                    memory.commit(_record(line, source))
                except ScheduleError as error:
                    problems.append(f"{source}: skipped, since {error}")
        # Otherwise a mistaken path would have the tuner append to someone's model.
        if "\0" in text and not memory._records and not text.startswith(("{", "\0")):
            raise FileError(f"{self._name} is not a tuning file", "those hold lines of JSON")
        for problem in problems:
            if problem not in self._warned:
                self._warned.add(problem)
                warn(problem)
        return memory


def _encoding(data: bytes) -> str:
    """Windows PowerShell's `>` writes UTF-16."""
    return dict(zip(_UTF16_MARKS, ("utf-16-le", "utf-16-be"))).get(data[:2], "utf-8")


def _number(text: str) -> float:
    """Some JSON libraries write 4 back as 4.0."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _record(line: str, source: str) -> Record:
    try:
        fields = json.loads(line, parse_float=_number)
    except (ValueError, RecursionError):
        raise ScheduleError("it is not one whole JSON object") from None
    if not isinstance(fields, dict) or "version" not in fields:
        raise ScheduleError("it is not a tuning record")
    if fields["version"] != VERSION:
        raise ScheduleError(f"it has version {fields['version']!r}, and Pliant reads {VERSION}")
    if missing := [name for name in _REQUIRED if fields.get(name) is None]:
        raise ScheduleError(f"it has no {missing[0]}")
    known = {name: fields[name] for name in _FIELDS if fields.get(name) is not None}
    return Record(**known, source=source)
