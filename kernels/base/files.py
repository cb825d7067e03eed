"""Writing a file so that readers see either all of the old one or all of the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pliant.kernels.base.system import host


@contextmanager
def replacing(path: Path, is_durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` once the block has ended well.

    Unless it `is_durable`, a power cut may leave it damaged.
    """
    path = Path(os.path.realpath(path))  # Write through a link, as `open` would.
    if path.exists() and not path.is_file():
        raise OSError(0, "it is not a regular file")
    temporary = path.with_name(f".{path.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            with suppress(OSError):  # A private file stays private, where modes exist.
                host.set_mode(file, path.stat().st_mode & 0o777)
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
