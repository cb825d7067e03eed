"""list the CPU and the OpenCL devices that a model can be compiled for"""

from __future__ import annotations

import argparse
from typing import Any

from pliant._cli.text import print_json, say, size, table
from pliant.vm.host import host_cpu
from pliant.vm.opencl import drivers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print them for a program to read")


def main(args: argparse.Namespace) -> int:
    cpu = f"cpu:{host_cpu().level}"
    devices = [_facts(number, device) for number, device in enumerate(drivers.installed())]
    if args.json:
        print_json({"cpu": cpu, "opencl": devices})
        return 0
    say(f"{cpu}: this machine's CPU")
    for facts in devices:
        say(f"{facts['target']}: {facts['name']} ({facts['platform']})")
        memory = (size(facts[key]) for key in ("memory", "largest_buffer", "local_memory"))
        counts = (str(facts[key]) for key in ("group_size", "arguments"))
        headers = [">memory", ">largest buffer", ">local", ">group", ">arguments", "float64"]
        table(headers, [[*memory, *counts, "yes" if facts["float64"] else "no"]])
    if not devices:
        say(f"There is no OpenCL device: {drivers.INSTALL_HINT}.")
    return 0


def _facts(number: int, device: Any) -> dict[str, Any]:
    limits = drivers.describe(device)
    return {
        "target": f"opencl:{number}",
        "name": device.name,
        "platform": device.platform.name,
        "memory": device.global_mem_size,
        "largest_buffer": device.max_mem_alloc_size,
        "local_memory": limits.local_bytes,
        "group_size": limits.group_size,
        "arguments": limits.arguments,
        "float64": limits.has_float64,
    }
