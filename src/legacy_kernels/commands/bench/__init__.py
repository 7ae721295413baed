"""`legacy-kernels bench`: times the kernels and their rivals. docs/benchmarking.md describes it."""

import argparse
import time
from pathlib import Path

SUMMARY = "time every kernel and its rivals on the GPU"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Check and time every kernel at AlphaFold2's shapes, beside plain XLA in fp16 "
        "and cuDNN's attention. Needs a GPU. Writes JSON and, with matplotlib, a plot."
    )
    parser.add_argument("--cc", help="the family to time (70 or 75); by default the card's newest")
    parser.add_argument(
        "--model",
        action="store_true",
        help="time whole seeded AlphaFold2 passes instead: with no flag, with --use-fast-kernels "
        "and accelerated",
    )
    parser.add_argument("--ops", nargs="+", metavar="OP", help="time only these, in this order")
    parser.add_argument(
        "--length", nargs="+", type=int, default=[384], metavar="N", help="residues (default 384)"
    )
    parser.add_argument(
        "--incumbent",
        type=Path,
        metavar="WHEEL",
        help="also time this wheel of colabfold-legacy-kernels 0.7.0, on a card that runs it",
    )
    parser.add_argument(
        "--no-rivals", action="store_true", help="leave out XLA and cuDNN, which compile slowly"
    )
    parser.add_argument(
        "--repeats", type=int, metavar="N", help="samples behind a median (default 9, or 2 passes)"
    )
    parser.add_argument(
        "--time-limit", type=float, metavar="SECONDS", help="start no case after so long"
    )
    parser.add_argument(
        "--output", type=Path, default=Path(), metavar="DIR", help="where the two files go"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    started = time.monotonic()
    from legacy_kernels.commands.bench import command

    return command.main(options, started)
