"""list the compiled models that are kept for later starts, or clear them"""

from __future__ import annotations

import argparse
import os
import time

from pliant._cached import label_name
from pliant._cli.text import counted, say, size, table
from pliant.kernels.base.errors import FileError
from pliant.vm import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove everything from the cache")


def main(args: argparse.Namespace) -> int:
    entries = cache.entries()
    models = [entry for entry in entries if entry.kind == "model"]
    kernels = sum(entry.kind == "object" for entry in entries)
    total = size(sum(entry.size for entry in entries))
    content = f"{counted(len(models), 'model')} and {counted(kernels, 'kernel')}, {total}"
    if args.clear:
        cache.shrink(0)
        if left := cache.entries():
            raise FileError(f"cannot remove {left[0].path}", "check the folder's permissions")
        say(f"Removed {content}, from {cache.folder()}.")
        return 0
    if models:
        table(["model", ">size", "last used"], [_row(entry) for entry in models])
    limit = f"of at most {size(cache.most_bytes())}" if cache.most_bytes() else "and is turned off"
    say(f"{cache.folder()} holds {content} {limit}.")
    return 0


def _row(entry: cache.Entry) -> list[str]:
    label = cache.read(label_name(entry.path.name), is_use=False)
    used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used))
    return [os.fsdecode(label or entry.path.name), size(entry.size), used]
