"""The time that the device takes for a call, without the host's."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable
from typing import Protocol

_WARM_UP_SECONDS = 0.05
_SAMPLE_SECONDS = 0.01
_MOST_QUEUED_RUNS = 16  # JAX makes the host wait from 32 on.
_HOST_BOUND_SHARE = 0.8


class Runnable(Protocol):
    calls: int  # in a run

    def enqueue(self) -> None: ...

    def wait(self) -> None: ...


@dataclasses.dataclass(frozen=True)
class Timing:
    """Microseconds a call."""

    median_us: float
    quartiles_us: tuple[float, float]
    samples_us: list[float]
    # The host took about as long to enqueue a run as the device to do it, so these are too high.
    host_bound: bool


def time_calls(
    program: Runnable, repeats: int, clock: Callable[[], float] = time.perf_counter
) -> Timing:
    """Time one run, then several more in a queue behind one, and take the difference.

    The first dispatch and the last wait are in both, and the other dispatches overlap the device.
    """

    def timed(runs: int) -> tuple[float, float]:
        start = clock()
        for _ in range(runs):
            program.enqueue()
        enqueued = clock()
        program.wait()
        return enqueued - start, clock() - start

    # XLA records its CUDA graphs in the first runs, and the clocks rise under load.
    warm_up = [timed(1)[1] for _ in range(2)]
    for _ in range(min(100, int(_WARM_UP_SECONDS / min(warm_up)))):
        warm_up.append(timed(1)[1])
    runs = min(_MOST_QUEUED_RUNS, math.ceil(_SAMPLE_SECONDS / min(warm_up)))

    samples, dispatches = [], []
    for _ in range(repeats):
        dispatch, alone = timed(1)
        samples.append(1e6 * (timed(1 + runs)[1] - alone) / (runs * program.calls))
        dispatches.append(1e6 * dispatch / program.calls)
    low, median, high = statistics.quantiles(samples, method="inclusive")
    if median <= 0:
        raise RuntimeError("the times vary too much to measure; is the machine busy?")
    host_bound = statistics.median(dispatches) > _HOST_BOUND_SHARE * median
    return Timing(median, (low, high), samples, host_bound)
