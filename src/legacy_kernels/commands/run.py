"""`legacy-kernels run`: someone else's script, unmodified, under `accelerate()`."""

import argparse
import contextlib
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

from legacy_kernels.commands.fold import gib
from legacy_kernels.hardware import present_cards
from legacy_kernels.hardware.capability import (
    FIRST_PALLAS_CAPABILITY,
    TURING,
    has_tensor_cores,
    parse_capability,
)

SUMMARY = "run a script that uses AlphaFold, accelerated"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run a Python script of AlphaPulldown, AlphaFold, ColabDesign or BindCraft with the fused "
        "Evoformer. Our options go before SCRIPT, and all after it goes to the script."
    )
    add = parser.add_argument
    add("--memory", type=gib, metavar="GIB", help="take at most this much (default: all free)")
    add("--cc", help="use this family (70 or 75); it runs on any newer GPU too")
    add("--emulator", action="store_true", help="emulate the card on the CPU, which is very slow")
    add("script", metavar="SCRIPT", help="a file, or a Python program on the PATH")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARGUMENTS")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    script = options.script if Path(options.script).is_file() else shutil.which(options.script)
    with contextlib.ExitStack() as running:
        try:
            if script is None:
                raise ValueError(f"SCRIPT is {options.script!r}, expected a Python file")
            if not _is_python(script):
                raise ValueError(f"{script} is not Python. Give the script without `python`")
            # As Python does, and first, since AlphaFold's own script has the model beside it.
            sys.path.insert(0, str(Path(script).resolve().parent))
            state = _accelerate(options, running)
        except (FileNotFoundError, ImportError, RuntimeError, ValueError) as refusal:
            print(f"legacy-kernels run: {refusal}", file=sys.stderr)
            return 2
        print(f"legacy-kernels: the fused Evoformer is {state}", file=sys.stderr)
        running.enter_context(mock.patch.object(sys, "argv", [script, *options.arguments]))
        try:
            runpy.run_path(script, run_name="__main__")
        except Exception:  # It is the script's own, and not a fault of this installation.
            sys.excepthook(*sys.exc_info())
            return 1
    return 0


def _is_python(script: str) -> bool:
    with open(script, "rb") as file:
        first = file.readline(200)
    return script.endswith(".py") or (first.startswith(b"#!") and b"python" in first)


def _accelerate(options: argparse.Namespace, running: contextlib.ExitStack) -> str:
    """JAX is left unstarted on a card, so that the script's memory settings take effect."""
    cc = None if options.cc is None else parse_capability(options.cc)
    if options.emulator:
        import jax

        from legacy_kernels import emulator

        jax.config.update("jax_platforms", "cpu")
        emulator.register(cc := cc or TURING)
        where = "the emulator"
    elif not (cards := present_cards.query_driver().cards):
        return "off, because no NVIDIA card was found"
    else:
        where, own = f"the {cards[0].name}", cards[0].capability
        is_served = own < FIRST_PALLAS_CAPABILITY and has_tensor_cores(own, cards[0].name)
        if cc is None and not is_served:
            return f"off, because it is not made for {where} (sm_{own})"
    from legacy_kernels.alphafold import hook

    def warn_if_unused(before: int = hook.traces) -> None:
        if hook.traces == before:
            print("legacy-kernels: no model in this process used the kernels", file=sys.stderr)

    running.enter_context(hook.accelerate(cc, memory=options.memory))
    running.callback(warn_if_unused)
    return f"on, with sm_{cc or own} kernels on {where}"
