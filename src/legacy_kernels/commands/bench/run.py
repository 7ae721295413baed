"""Runs the benchmark, and saves what it has after every case."""

import dataclasses
import itertools
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from legacy_kernels.check.backend import Backend
from legacy_kernels.commands.bench import contenders, plot
from legacy_kernels.commands.bench.contenders import INCUMBENT, OURS, Entrant
from legacy_kernels.commands.bench.inputs import Inputs
from legacy_kernels.commands.bench.measure import FAILED, TIMED, Outcome, Timer, attempt, failure
from legacy_kernels.commands.bench.report import Report, Result, describe
from legacy_kernels.ffi import OPS
from legacy_kernels.ffi.benchmark import Case, Sizes


@dataclasses.dataclass(frozen=True)
class Settings:
    cases: Sequence[tuple[str, Case]]  # with their ops' names
    timer: Timer
    json_path: Path
    plot_path: Path
    incumbent: Entrant | None = None
    rivals: bool = True
    deadline: float | None = None  # on `time.monotonic`, after which no case starts
    most_sets: int = 32


def schedule(ops: Iterable[str], sizes: Iterable[Sizes]) -> list[tuple[str, Case]]:
    """Every op's first case comes before any second one, so a run cut short covers most ops."""
    ops = list(dict.fromkeys(ops))
    if unknown := [op for op in ops if op not in OPS]:
        raise ValueError(f"no op is named {unknown[0]!r}; the ops are {', '.join(OPS)}")
    by_op = [[(op, case) for case in OPS[op].benchmarks(size)] for size in sizes for op in ops]
    cases = [each for turn in itertools.zip_longest(*by_op) for each in turn if each]
    # Some shapes do not depend on the length.
    return list({(op, case.role, case.problem): (op, case) for op, case in cases}.values())


def run_benchmark(backend: Backend, settings: Settings) -> bool:
    """Print progress and a table, and write both files. Return whether ours were all right."""
    report = Report(backend)
    print(backend.describe(), flush=True)
    try:
        report.stopped = _run_cases(backend, settings, report)
    except KeyboardInterrupt:
        report.stopped = "interrupted"
    report.write(settings.json_path)
    print(f"\n{report.table()}\n\nWrote {settings.json_path}", flush=True)
    print(plot.write(report, settings.plot_path))
    ours = [result.outcomes[OURS].status for result in report.results]
    return bool(ours) and set(ours) == {TIMED}


def _run_cases(backend: Backend, settings: Settings, report: Report) -> str | None:
    """Return the reason for stopping early, if there is one."""
    for number, (op, case) in enumerate(settings.cases, 1):
        if settings.deadline is not None and time.monotonic() > settings.deadline:
            return f"the time limit passed after {number - 1} of {len(settings.cases)} cases"
        _progress(f"[{number}/{len(settings.cases)}] {op}, {case.role}: {case.problem.label()}")
        entrants = {OURS: contenders.kernel} | (contenders.rivals(op) if settings.rivals else {})
        if settings.incumbent is not None:
            entrants[INCUMBENT] = settings.incumbent
        result = _run_case(op, case, entrants, backend, settings)
        report.results.append(result)
        report.write(settings.json_path)
        if any(each.status == FAILED for each in result.outcomes.values()) and _is_lost(backend):
            return f"the device stopped working during {op}; leave that out with --ops"
    return None


def _run_case(
    op: str, case: Case, entrants: Mapping[str, Entrant], backend: Backend, settings: Settings
) -> Result:
    outcomes: dict[str, Outcome] = {}
    result = Result(op, case.role, case.problem.label(), 0, None, outcomes)
    try:
        inputs = Inputs(case, backend.device)
    except Exception as error:
        outcomes[OURS] = failure(error)
        _progress(f"    no inputs: {describe(outcomes[OURS])}")
        return result
    for name, entrant in entrants.items():
        outcomes[name] = attempt(name, entrant, backend, inputs, settings.timer, settings.most_sets)
        _progress(f"    {name}: {describe(outcomes[name])}")
    return dataclasses.replace(result, flops=inputs.flops, least_bytes=inputs.least_bytes)


def _is_lost(backend: Backend) -> bool:
    """After a fault in a kernel, CUDA refuses everything that the process asks."""
    try:
        (jax.device_put(np.ones(1, np.float32), backend.device) + 1).block_until_ready()
    except Exception:
        return True
    return False


def _progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
