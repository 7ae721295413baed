"""`legacy-kernels fold`: ColabFold's own batch command, accelerated. docs/fold.md describes it."""

import argparse
import importlib.metadata
import re
import sys

from legacy_kernels import registry
from legacy_kernels.alphafold.forms import MOST_CARDS
from legacy_kernels.hardware.capability import parse_capability
from legacy_kernels.hardware.gpus import bytes_in

SUMMARY = "run colabfold_batch with the fused Evoformer"

# The command reaches into this release's functions.
_COLABFOLD = "1.6.3"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT RESULTS [OPTION ...]"
    parser.description = (
        "Fold INPUT (FASTA, a3m, CSV or a folder) into the folder RESULTS with ColabFold, on the "
        "fused Evoformer. Every other option goes to ColabFold: see `colabfold_batch --help`."
    )
    parser.allow_abbrev = False  # --com is also the start of an option of ColabFold's.
    parser.add_argument(
        "--compare",
        action="store_true",
        help="fold each query's first model on ColabFold's default path too, and compare the two",
    )
    parser.add_argument(
        "--gpus", type=_count, default=1, metavar="N", help="share each fold among N cards, or all"
    )
    parser.add_argument(
        "--memory",
        type=gib,
        metavar="GIB",
        help="take at most this of each card (default: all free)",
    )
    parser.add_argument("--cc", help="use this family (70 or 75); it runs on any newer GPU too")
    parser.add_argument(
        "--emulator", action="store_true", help="emulate the card on the CPU, which is very slow"
    )
    parser.set_defaults(run=_run, passed_on=[])


def gib(text: str) -> float:
    """Cards are sold in GB that are GiB, so both mean that."""
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(?:([gm])(?:i?b)?)?", text.strip().lower())
    if not found:
        raise argparse.ArgumentTypeError(f"expected GiB, such as 12 or 15360MiB, got {text!r}")
    return float(found[1]) / (1024 if found[2] == "m" else 1)


def _count(text: str) -> int | None:
    if text.lower() == "all":
        return None
    if not (text.isdecimal() and 1 <= int(text) <= MOST_CARDS):
        raise argparse.ArgumentTypeError(f"expected all or 1 to {MOST_CARDS}, got {text!r}")
    return int(text)


def _run(options: argparse.Namespace) -> int:
    try:
        if not options.passed_on:
            raise ValueError("expected INPUT and RESULTS, such as query.fasta results/")
        cc = None if options.cc is None else parse_capability(options.cc)
        if cc is not None:
            registry.library_path(registry.KERNELS[0], cc)  # Raises unless it was built.
        room = None if options.memory is None else bytes_in(options.memory)
        require_colabfold()
        from legacy_kernels.commands.fold.batch import Batch
    except (FileNotFoundError, ImportError, ValueError) as refusal:
        print(f"legacy-kernels fold: {refusal}", file=sys.stderr)
        return 2
    return Batch(
        options.passed_on, cc, options.emulator, options.compare, options.gpus, room
    ).main()


def require_colabfold() -> None:
    found = {}
    for package in ("colabfold", "alphafold-colabfold"):
        installed = next(iter(importlib.metadata.distributions(name=package)), None)
        found[package] = installed.version if installed else "not installed"
    if found["colabfold"] != _COLABFOLD or "not installed" in found.values():
        listed = " and ".join(f"{package} is {version}" for package, version in found.items())
        raise ImportError(
            f"{listed}, expected ColabFold {_COLABFOLD} with its model. "
            f'Install it with: pip install "colabfold[alphafold]=={_COLABFOLD}"'
        )
