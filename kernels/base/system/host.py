"""What this process asks of its system: forks, memory maps, files and helper processes."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

if TYPE_CHECKING:
    import subprocess
    from multiprocessing.connection import Connection

_MAP_FIXED = 0x10
_LOCKED_BYTE = 2**31 - 2  # Windows keeps others from reading what is locked.
# Windows's numbers.
_BELOW_NORMAL_PRIORITY, _FILE_OBJECT, _OWNER = 0x4000, 1, 1
_OWN_TOKEN, _TOKEN_USER, _TOKEN_OWNER = -4, 1, 4


def at_fork(**handlers: Callable[[], object]) -> None:
    """As `os.register_at_fork`, on a system that has forks."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


def map_zeros(size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


def map_file(descriptor: int, size: int) -> mmap.mmap:
    """Map a file into memory without keeping a descriptor open.

    Python's `mmap` of a file keeps one, and a model may have thousands of files. So the file is
    mapped over an anonymous `mmap`, which has no descriptor and still unmaps the range in the end.
    """
    if sys.platform == "win32":  # It keeps a handle, of which a process may have millions.
        return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    import numpy as np  # LLVM's workers import this module, and need no numpy.

    address = ctypes.c_void_p(np.frombuffer(memory, np.uint8).ctypes.data)
    system_map = ctypes.CDLL(None, use_errno=True).mmap
    system_map.restype = ctypes.c_void_p
    flags, length, start = mmap.MAP_SHARED | _MAP_FIXED, ctypes.c_size_t(size), ctypes.c_int64(0)
    if system_map(address, length, mmap.PROT_READ, flags, descriptor, start) != address.value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memory


def advise(
    pages: mmap.mmap, advice: Literal["HUGEPAGE", "NOHUGEPAGE", "DONTNEED"], *span: int
) -> None:
    """`madvise`. A system may lack the advice, or refuse it for memory that is locked."""
    if sys.platform != "win32" and (number := getattr(mmap, f"MADV_{advice}", None)) is not None:
        with contextlib.suppress(OSError):
            pages.madvise(number, *span)


def set_mode(file: BinaryIO, mode: int) -> None:
    """On Windows, a file takes its permissions from its folder."""
    if sys.platform != "win32":
        os.fchmod(file.fileno(), mode)


def user() -> str:
    return os.environ.get("USERNAME", "") if sys.platform == "win32" else str(os.geteuid())


def is_private(path: Path, status: os.stat_result) -> bool:
    """Whether nobody else can have written it, other than root, who could change Pliant itself.

    On Windows only the owner is checked, who must be this user or whoever owns what they make.
    """
    if sys.platform == "win32":
        api, null = ctypes.windll.advapi32, None
        owner, memory = ctypes.c_void_p(), ctypes.c_void_p()
        wanted = ctypes.byref(owner), null, null, null, ctypes.byref(memory)
        if api.GetNamedSecurityInfoW(str(path), _FILE_OBJECT, _OWNER, *wanted):
            return False
        token, answer, is_ours = ctypes.c_void_p(_OWN_TOKEN), (ctypes.c_void_p * 32)(), False
        for question in _TOKEN_USER, _TOKEN_OWNER:
            size = ctypes.c_ulong(ctypes.sizeof(answer))
            if api.GetTokenInformation(token, question, answer, size, ctypes.byref(size)):
                is_ours |= bool(api.EqualSid(owner, ctypes.c_void_p(answer[0])))
        ctypes.windll.kernel32.LocalFree(memory)
        return is_ours
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def changed_ns(status: os.stat_result) -> int:
    """When a file last changed. Nobody can set its ctime back, but Windows has none."""
    return status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns


@contextlib.contextmanager
def locked(file: BinaryIO, is_shared: bool) -> Iterator[None]:
    """Waits for the file's lock. It may move the file's position."""
    if sys.platform == "win32":
        import msvcrt

        file.seek(_LOCKED_BYTE)
        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
        try:
            yield
        finally:
            file.seek(_LOCKED_BYTE)
            msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX)
        yield


def give_way() -> None:
    """Lets other processes run before this one."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetPriorityClass(ctypes.c_void_p(-1), _BELOW_NORMAL_PRIORITY)
    else:
        os.nice(5)


def start_helper(module: str, **streams: Any) -> tuple[subprocess.Popen[bytes], Connection]:
    """A Python that calls the `serve` of `module` with the other end of the connection.

    Unlike multiprocessing's, this start does not run the user's script again. Ctrl-C does not
    reach it, since it is in a process group of its own.
    """
    import subprocess
    from multiprocessing import Pipe

    ours, theirs = Pipe()
    with theirs:
        handle, kind = theirs.fileno(), type(theirs).__name__
        if sys.platform == "win32":
            os.set_handle_inheritable(handle, True)
            streams["startupinfo"] = subprocess.STARTUPINFO(
                lpAttributeList={"handle_list": [handle]}
            )
            streams["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
        else:
            streams |= {"pass_fds": [handle], "process_group": 0}
        start = (
            f"import sys; sys.path[:] = sys.argv[1:]; from {module} import serve;"
            f"from multiprocessing.connection import {kind}; serve({kind}({handle}))"
        )
        return subprocess.Popen([sys.executable, "-c", start, *map(str, sys.path)], **streams), ours
