"""The `legacy-kernels` command."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

_NAME = "legacy-kernels"
# Each one's module in `commands` has a SUMMARY, and a `configure` that adds its options.
_COMMANDS = {
    "fold": "fold",
    "run": "run",
    "info": "info.command",
    "plan": "plan.command",
    "check": "check",
    "bench": "bench",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Returns 0, 1 if something failed, or 2 if it could not be run as asked."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A query's name may be in any script.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(arguments)
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return _stop("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        return _stop(None, 128 + signal.SIGPIPE)
    except (ImportError, SyntaxError, OSError) as failure:
        # The dynamic loader's errors have no number, unlike those of reading and writing.
        if getattr(failure, "errno", None):
            return _stop(f"cannot go on: {failure}", 2)
        cure = f"`{_NAME} info` may say more; otherwise install it again"
        return _stop(f"the installation is damaged: {failure}. {cure}", 2)


def _run(arguments: Sequence[str] | None) -> int:
    from legacy_kernels.version import __version__

    parser = _Parser(prog=_NAME, description="Tensor-core kernels for Volta and Turing GPUs.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = importlib.import_module(f"legacy_kernels.commands.{module}")
        command.configure(commands.add_parser(name, help=command.SUMMARY))
    options, unknown = parser.parse_known_args(arguments)
    if "passed_on" in options:
        options.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return int(options.run(options))


def _stop(reason: str | None, status: int) -> int:
    try:
        sys.stdout.flush()
    except OSError:
        # Python would otherwise complain when it flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if reason:
        print(f"{_NAME}: {reason}", file=sys.stderr)
    return status
