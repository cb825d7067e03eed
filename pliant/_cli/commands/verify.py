"""find the first node whose result differs from a reference by more than rounding"""

from __future__ import annotations

import argparse

from pliant._cli import baselines, cases, models, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--against",
        choices=["onnxruntime", "reference"],
        help="ONNX Runtime (the default, if it is installed) or ONNX's reference evaluator",
    )
    options.add_tolerance(parser)
    options.add_threads(parser)
    cases.add_arguments(parser)
    models.add_arguments(parser, help="an .onnx file")


def main(args: argparse.Namespace) -> int:
    from pliant._cli.checks.verifier import Verifier

    models.require_onnx(args.model)
    models.require_whole(args.state or args.last, "verify")
    args.against = args.against or baselines.default_reference()
    verifier = Verifier(args)
    chosen = cases.collect(args, verifier.executable.inputs, verifier.vm.run)
    verdicts = [verifier.verify(case) for case in chosen]
    return 0 if all(verdicts) else 1
