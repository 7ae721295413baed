"""Model the cost of one AlphaFold2 pass on a V100 or a T4, from XLA's optimised program for it.

Needs the test extra and jax[cuda12], but no GPU, driver or weights. docs/performance.md gives the
method. With --targets it exits with 1 if one is missed, and with 2 if the model cannot be applied.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import get_args

import jax

from cost_model import ModelError
from legacy_kernels.alphafold.footprint import Form
from legacy_kernels.alphafold.job import DEFAULT_DEPTHS, Job
from legacy_kernels.hardware import gpus
from whole_pass import program, ratios, report, targets


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", choices=("t4", "v100-16gb"), default="t4")
    parser.add_argument("--targets", action="store_true", help="cost every case that has a target")
    one = parser.add_argument_group("one pass, by module")
    one.add_argument("--route", choices=get_args(program.Route), default="accelerated")
    one.add_argument("--pypi", action="store_true", help="charge the kernels PyPI 0.7.0's bounds")
    one.add_argument("--sustained", action="store_true", help="at estimated sustained rates")
    one.add_argument("--model", choices=DEFAULT_DEPTHS, default="monomer")
    one.add_argument("--length", type=int, default=512)
    one.add_argument("--depths", type=int, nargs=2, metavar=("MSA", "EXTRA"), help="rows of each")
    one.add_argument("--live-rows", type=int, help="of both together; by default all")
    one.add_argument("--templates", action="store_true", help="the multimer always has four")
    return parser.parse_args(argv)


def run(options: argparse.Namespace) -> int:
    gpu = gpus.named(options.gpu)
    print(f"Modelled, not measured: one pass on a {gpu.name}, with jax {jax.__version__}.")
    if not options.targets:
        depths = options.depths or DEFAULT_DEPTHS[options.model]
        templates = options.templates or options.model == "multimer"
        job = Job(options.length, options.model, depths[0], depths[1], templates, "older")
        settings = options.route, options.pypi, options.sustained, options.live_rows
        form = Form(job) if options.route == "accelerated" else None
        print(report.format_breakdown(report.Pass(job, gpu, *settings, form)))
        return 0
    return ratios.print_ratios(targets.ratios(gpu))


def main(argv: Sequence[str] | None = None) -> int:
    jax.config.update("jax_platforms", "cpu")
    warnings.filterwarnings("ignore", "Explicitly requested dtype int64")
    try:
        return run(parse_arguments(argv))
    except ModelError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
