"""Times whole seeded passes on each of ColabFold's routes."""

import dataclasses
import json
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import jax
import numpy as np

from legacy_kernels.alphafold import draws, recycling, seeded
from legacy_kernels.alphafold.job import Job
from legacy_kernels.check.backend import Backend
from legacy_kernels.commands.bench.report import provenance, title
from legacy_kernels.hardware.gpus import GIB
from legacy_kernels.text import table

_LABELS = {"default": "no flag", "flag": "--use-fast-kernels", "accelerated": "accelerated"}
_NOTES = """\
Seconds are the median of one pass, after a first that is not counted. --use-fast-kernels runs on
this package's kernels. Peak memory is what XLA allocates for the pass, with one model's weights."""


@dataclasses.dataclass
class Timed:
    job: Job
    route: seeded.Route
    compile_seconds: float | None = None
    peak_bytes: int | None = None
    pass_seconds: list[float] = dataclasses.field(default_factory=list)
    failure: str | None = None


def run_model_benchmark(
    backend: Backend,
    jobs: Sequence[Job],
    path: Path,
    *,
    repeats: int,
    deadline: float | None = None,
    blocks: int | None = None,
) -> bool:
    """Print a table and write it to `path`. Return whether every accelerated pass ran."""
    print(title(backend), flush=True)
    results: list[Timed] = []
    # The quickest first, so that a run that is cut short has the most to show.
    for timed in (Timed(job, route) for job in jobs for route in get_args(seeded.Route)[::-1]):
        if deadline is not None and time.monotonic() > deadline:
            print("Incomplete: the time limit was reached.")
            break
        print(f"Timing {timed.job.length} residues, {_LABELS[timed.route]}", flush=True)
        try:
            _time(timed, backend, repeats, blocks)
        except (RuntimeError, FloatingPointError) as failure:
            timed.failure = str(failure).partition("\n")[0]
            print(f"  failed: {timed.failure}")
        results.append(timed)
        passes = [dataclasses.asdict(each) for each in results]
        path.write_text(json.dumps(provenance(backend) | {"passes": passes}, indent=2) + "\n")
    print(f"\n{_table(results)}\n\n{_NOTES}\nWrote {path}")
    return not any(each.failure for each in results if each.route == "accelerated")


def _time(timed: Timed, backend: Backend, repeats: int, blocks: int | None) -> None:
    job = timed.job
    backend.target("attention")
    with jax.default_device(backend.device):
        weights = draws.parameters(seeded.weight_shapes(job, blocks))
        arguments = jax.device_put((weights, draws.KEY, draws.features(job)))
        started = time.perf_counter()
        traced = seeded.trace(job, timed.route, backend.cc, arguments, blocks)
        program = traced.lower().compile({"xla_gpu_enable_triton_gemm": False})
        timed.compile_seconds = time.perf_counter() - started
        timed.peak_bytes = sum(recycling.memory_of(program).values())
        for _ in range(1 + repeats):
            started = time.perf_counter()
            confidence = jax.block_until_ready(program(*arguments))["plddt"]
            seconds = time.perf_counter() - started
            if not np.isfinite(confidence).all():
                raise FloatingPointError("the pass is not finite")
            timed.pass_seconds.append(seconds)
        del timed.pass_seconds[0]


def _table(results: Sequence[Timed]) -> str:
    medians = {
        (each.job, each.route): statistics.median(each.pass_seconds)
        for each in results
        if not each.failure
    }
    lines = [["route", "residues", "seconds", "vs accelerated", "peak GiB", "compile s"]]
    for each in results:
        own, ours = (medians.get((each.job, route)) for route in (each.route, "accelerated"))
        lines.append(
            [
                *(_LABELS[each.route], str(each.job.length)),
                f"{own:.2f}" if own else "failed",
                f"{own / ours:.2f}" if own and ours else "-",
                f"{each.peak_bytes / GIB:.2f}" if each.peak_bytes else "-",
                f"{each.compile_seconds:.0f}" if each.compile_seconds else "-",
            ]
        )
    return table(lines, labels=1)
