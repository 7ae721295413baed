"""Compile a pass of the installed ColabFold client with XLA's GPU compiler, and print its memory.

The compiler is given a description of the card and abstract arrays, so this needs jax[cuda12] but
neither a GPU, a driver nor AlphaFold's weights. memory.py runs it, with a case on each input line.
"""

import json
import sys
import warnings

import jax

from legacy_kernels.alphafold.job import Job
from legacy_kernels.hardware import gpus
from whole_pass import program


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    warnings.filterwarnings("ignore", "Explicitly requested dtype int64")
    for line in sys.stdin:
        case = json.loads(line)
        route: program.Route = "flag" if case["kernels"] else "default"
        figures = program.compile_pass(Job(**case["job"]), gpus.named(case["gpu"]), route).memory
        print(json.dumps(case | {"jax": jax.__version__, "xla": figures}), flush=True)


if __name__ == "__main__":
    main()
