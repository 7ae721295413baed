"""From the command line's options to a run."""

import argparse
import functools
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

from legacy_kernels import registration
from legacy_kernels.alphafold.clients.recognition import require_colabfold
from legacy_kernels.alphafold.job import DEFAULT_DEPTHS, Job
from legacy_kernels.check.backend import NO_GPU, choose_backends, start_jax_quietly
from legacy_kernels.commands.bench.contenders import Incumbent
from legacy_kernels.commands.bench.run import Settings, run_benchmark, schedule
from legacy_kernels.commands.bench.timing import time_calls
from legacy_kernels.ffi import OPS
from legacy_kernels.ffi.benchmark import Sizes
from legacy_kernels.hardware.capability import parse_capability

_LONGEST = 4096


def main(options: argparse.Namespace, started: float) -> int:
    """`started` is when the command began, on `time.monotonic`."""
    try:
        run = _prepare(options, started)
    except (ValueError, OSError, ImportError, RuntimeError) as refusal:
        print(f"legacy-kernels bench: {refusal}", file=sys.stderr)
        return 2
    passed = run()
    print(f"Took {time.monotonic() - started:.0f} s")
    return 0 if passed else 1


def _prepare(options: argparse.Namespace, started: float) -> Callable[[], bool]:
    for length in options.length:
        if not 1 <= length <= _LONGEST:
            raise ValueError(f"--length is {length}, expected 1 to {_LONGEST}")
    repeats = (2 if options.model else 9) if options.repeats is None else options.repeats
    if repeats < 2:
        raise ValueError(f"--repeats is {repeats}, expected at least 2")
    if options.model and (options.ops or options.incumbent or options.no_rivals):
        raise ValueError("--model times whole passes, without --ops, --incumbent or --no-rivals")
    if options.time_limit is not None and not options.time_limit > 0:
        raise ValueError(f"--time-limit is {options.time_limit:g}, expected more than 0")
    cc = None if options.cc is None else parse_capability(options.cc)
    cases = schedule(options.ops or OPS, map(Sizes, options.length))
    start_jax_quietly()
    if not registration.cuda_devices():
        raise ValueError(f"{NO_GPU}, so nothing is timed")

    backend = choose_backends(cc)[0]
    incumbent = None if options.incumbent is None else Incumbent(options.incumbent, backend.cc)
    card = re.sub(r"[^a-z0-9]+", "-", backend.device.device_kind.lower()).strip("-")
    stem = Path(options.output) / f"bench-{card}-sm{backend.cc}{'-model' * options.model}"
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".json").touch()  # so that a folder that cannot be written fails now
    deadline = None if options.time_limit is None else started + options.time_limit
    if options.model:
        require_colabfold()
        from legacy_kernels.commands.bench.model import run_model_benchmark

        depths = DEFAULT_DEPTHS["monomer"]
        jobs = [Job(length, "monomer", *depths, False, "older") for length in options.length]
        path = stem.with_suffix(".json")
        return lambda: run_model_benchmark(backend, jobs, path, repeats=repeats, deadline=deadline)
    settings = Settings(
        cases=cases,
        timer=functools.partial(time_calls, repeats=repeats),
        json_path=stem.with_suffix(".json"),
        plot_path=stem.with_suffix(".png"),
        incumbent=incumbent,
        rivals=not options.no_rivals,
        deadline=deadline,
    )
    return lambda: run_benchmark(backend, settings)
