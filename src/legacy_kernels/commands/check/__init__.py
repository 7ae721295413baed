"""`legacy-kernels check`: does this card give right answers?"""

import argparse
import os
import sys

SUMMARY = "test every kernel against a float64 reference"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Test every kernel against a float64 reference: on the GPU when JAX has one, "
        "and otherwise on the emulator, for both generations."
    )
    parser.add_argument(
        "--cc", help="run only this family (70 or 75); it runs on any newer GPU too"
    )
    parser.add_argument("--emulator", action="store_true", help="emulate even if there is a GPU")
    parser.add_argument(
        "--model",
        action="store_true",
        help="test a short seeded AlphaFold2 instead: accelerated against float32",
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    # The cases are small, and the card may be busy with a prediction.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from legacy_kernels.alphafold.clients.recognition import require_colabfold
    from legacy_kernels.check.backend import NO_GPU, choose_backends, start_jax_quietly
    from legacy_kernels.commands.check.run import run_checks

    start_jax_quietly()
    try:
        backends = choose_backends(options.cc, emulate=options.emulator)
        if options.model:
            require_colabfold()
    except (ValueError, FileNotFoundError, ImportError, RuntimeError) as refusal:
        print(f"legacy-kernels check: {refusal}", file=sys.stderr)
        return 2
    if backends[0].gpu is None and not options.emulator:
        print(f"{NO_GPU}.\n")
    if options.model:
        from legacy_kernels.commands.check.model import run_model_checks

        return 0 if run_model_checks(backends) else 1
    return 0 if run_checks(backends) else 1
