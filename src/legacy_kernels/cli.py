"""The `legacy-kernels` command."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from legacy_kernels.commands import fold
from legacy_kernels.info import command as info
from legacy_kernels.residency import command as plan
from legacy_kernels.version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Returns 0, 1 if something failed, or 2 if it could not be run as asked."""
    parser = _Parser(
        prog="legacy-kernels", description="Tensor-core kernels for Volta and Turing GPUs."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)

    fold.configure(commands.add_parser("fold", help=fold.SUMMARY))
    info.configure(commands.add_parser("info", help=info.SUMMARY))
    plan.configure(commands.add_parser("plan", help=plan.SUMMARY))

    check = commands.add_parser(
        "check",
        help="test every kernel against a float64 reference",
        description="Test every kernel against a float64 reference: on the GPU when JAX has one, "
        "and otherwise on the emulator, for both generations.",
    )
    check.add_argument("--cc", help="run only this family (70 or 75); it runs on any newer GPU too")
    check.add_argument("--emulator", action="store_true", help="emulate even if there is a GPU")
    check.add_argument(
        "--model",
        action="store_true",
        help="test a short seeded AlphaFold2 instead: accelerated against float32",
    )
    check.set_defaults(run=_check)

    bench = commands.add_parser(
        "bench",
        help="time every kernel and its rivals on the GPU",
        description="Check and time every kernel at AlphaFold2's shapes, beside plain XLA in fp16 "
        "and cuDNN's attention. Needs a GPU. Writes JSON and, with matplotlib, a plot.",
    )
    _add_bench_options(bench)
    bench.set_defaults(run=_bench)

    options, unknown = parser.parse_known_args(arguments)
    if "passed_on" in options:
        options.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        status = int(options.run(options))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        # Python would otherwise complain when it flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status


def _check(options: argparse.Namespace) -> int:
    # The cases are small, and the card may be busy with a prediction.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from legacy_kernels.alphafold.recognition import require_known_client
    from legacy_kernels.check.backend import NO_GPU, choose_backends, start_jax_quietly
    from legacy_kernels.check.run import run_checks

    start_jax_quietly()
    try:
        backends = choose_backends(options.cc, emulate=options.emulator)
        if options.model:
            require_known_client()
    except (ValueError, FileNotFoundError, ImportError, RuntimeError) as refusal:
        print(f"legacy-kernels check: {refusal}", file=sys.stderr)
        return 2
    if backends[0].gpu is None and not options.emulator:
        print(f"{NO_GPU}.\n")
    if options.model:
        from legacy_kernels.check.model import run_model_checks

        return 0 if run_model_checks(backends) else 1
    return 0 if run_checks(backends) else 1


def _add_bench_options(bench: argparse.ArgumentParser) -> None:
    bench.add_argument("--cc", help="the family to time (70 or 75); by default the card's newest")
    bench.add_argument(
        "--model",
        action="store_true",
        help="time whole seeded AlphaFold2 passes instead: with no flag, with --use-fast-kernels "
        "and accelerated",
    )
    bench.add_argument("--ops", nargs="+", metavar="OP", help="time only these, in this order")
    bench.add_argument(
        "--length", nargs="+", type=int, default=[384], metavar="N", help="residues (default 384)"
    )
    bench.add_argument(
        "--incumbent",
        type=Path,
        metavar="WHEEL",
        help="also time this wheel of colabfold-legacy-kernels 0.7.0, on a card that runs it",
    )
    bench.add_argument(
        "--no-rivals", action="store_true", help="leave out XLA and cuDNN, which compile slowly"
    )
    bench.add_argument(
        "--repeats", type=int, metavar="N", help="samples behind a median (default 9, or 2 passes)"
    )
    bench.add_argument(
        "--time-limit", type=float, metavar="SECONDS", help="start no case after so long"
    )
    bench.add_argument(
        "--output", type=Path, default=Path(), metavar="DIR", help="where the two files go"
    )


def _bench(options: argparse.Namespace) -> int:
    started = time.monotonic()
    from legacy_kernels.bench import command

    return command.main(options, started)
