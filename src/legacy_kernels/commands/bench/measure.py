"""Checks and times one contender on one case."""

import dataclasses
import math
from collections.abc import Callable

from legacy_kernels.check.backend import Backend
from legacy_kernels.commands.bench.contenders import OURS, Entrant, Unavailable
from legacy_kernels.commands.bench.inputs import Inputs
from legacy_kernels.commands.bench.program import Program
from legacy_kernels.commands.bench.timing import Runnable, Timing

# Plain fp16 rounds its logits and every intermediate array, so rivals get more room than we do.
RIVAL_L2_LIMIT = 2e-2

# Far more than any L2 cache holds, and enough to outlast a dispatch on the fastest card.
_ROTATED_BYTES = 3 * 2**29

TIMED, SKIPPED, WRONG, FAILED = "timed", "skipped", "wrong", "failed"

Timer = Callable[[Runnable], Timing]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Only a contender whose results are right is timed."""

    status: str
    reason: str | None = None
    error: float | None = None  # relative L2, against float64
    timing: Timing | None = None
    tflops: float | None = None
    gb_per_s: float | None = None
    peak_bytes: int | None = None
    input_sets: int | None = None


def attempt(
    name: str, entrant: Entrant, backend: Backend, inputs: Inputs, timer: Timer, most_sets: int
) -> Outcome:
    """Never raises: whatever stops one contender is its outcome."""
    try:
        return _measure(name, entrant, backend, inputs, timer, most_sets)
    except Unavailable as reason:
        return Outcome(SKIPPED, str(reason))
    except Exception as error:
        return failure(error)


def failure(error: Exception) -> Outcome:
    first_line = str(error).strip().partition("\n")[0]
    return Outcome(FAILED, f"{type(error).__name__}: {first_line[:300]}")


def _measure(
    name: str, entrant: Entrant, backend: Backend, inputs: Inputs, timer: Timer, most_sets: int
) -> Outcome:
    contender = entrant(backend, inputs.call)
    sets = min(most_sets, max(2, math.ceil(_ROTATED_BYTES / inputs.least_bytes)))
    program = Program(contender, inputs, sets, backend.device)
    if copies := program.copies():
        return Outcome(FAILED, f"XLA copies {copies} arrays in {sets} calls, which would be timed")
    _require_memory(program, backend)

    program.enqueue()
    accuracy = inputs.accuracy(sets - 1, program.results(sets - 1))
    error = accuracy.error if math.isfinite(accuracy.error) else None
    if not (accuracy.passed if name == OURS else accuracy.error <= RIVAL_L2_LIMIT):
        return Outcome(WRONG, f"relative L2 error {accuracy.error:.1e}", error)

    timing = timer(program)
    return Outcome(
        TIMED,
        error=error,
        timing=timing,
        tflops=inputs.flops / timing.median_us / 1e6,
        gb_per_s=inputs.least_bytes / timing.median_us / 1e3,
        peak_bytes=program.peak_bytes(),
        input_sets=sets,
    )


def _require_memory(program: Program, backend: Backend) -> None:
    # XLA's allocator retries for ten seconds before it gives up.
    memory = backend.device.memory_stats() or {}
    needed = program.temporary_bytes() or 0
    if memory.get("bytes_limit") and needed > memory["bytes_limit"] - memory.get("bytes_in_use", 0):
        raise Unavailable(f"its intermediate arrays need {needed / 1e9:.1f} GB, more than is free")
