"""`legacy-kernels fold`: ColabFold's own batch command, accelerated. docs/fold.md describes it."""

import argparse
import importlib.metadata
import sys

from legacy_kernels.hardware.capability import parse_capability

SUMMARY = "run colabfold_batch with the fused Evoformer"

# The command reaches into this release's functions.
_COLABFOLD = "1.6.3"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT RESULTS [--compare] [--cc CC] [--emulator] [OPTION ...]"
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
    parser.add_argument("--cc", help="use this family (70 or 75); it runs on any newer GPU too")
    parser.add_argument(
        "--emulator", action="store_true", help="emulate the card on the CPU, which is very slow"
    )
    parser.set_defaults(run=_run, passed_on=[])


def _run(options: argparse.Namespace) -> int:
    try:
        cc = None if options.cc is None else parse_capability(options.cc)
        _require_colabfold()
        from legacy_kernels.commands.fold.batch import Batch
    except (ImportError, ValueError) as refusal:
        print(f"legacy-kernels fold: {refusal}", file=sys.stderr)
        return 2
    return Batch(options.passed_on, cc, options.emulator, options.compare).main()


def _require_colabfold() -> None:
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
