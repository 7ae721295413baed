"""The SM cycles of each launch of an FFI call: counted for ours, and recorded for PyPI's."""

import functools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cost import cost_case
from cost_model.control_flow import analyse
from cost_model.cuobjdump import read_code
from cost_model.ops import CASES, WORK_PER_FIGURE
from cost_model.resources import TENSOR_MACS_PER_CYCLE, tensor_macs, total_cycles
from legacy_kernels import library_path, resources
from legacy_kernels.ffi import Call
from legacy_kernels.ffi.op import Work
from legacy_kernels.hardware.cards import ceil_div, round_up
from legacy_kernels.plans import Plan

Cycles = Callable[[Call], list[float]]

_ALIGNED_KEYS = 8


def our_cycles(cc: int, call: Call) -> list[float]:
    """Charge each launch the bound of its own machine code, with the padding of its tiles."""
    return [_launch_cycles(cc, call.work, plan) for plan in call.plans(cc)]


def pypi_cycles(cc: int, call: Call) -> list[float]:
    """Interpolate between the sizes that were counted, and beyond them take the nearest."""
    work, row = call.work, call.kernel
    figures = call.op.uses_tensor_cores * work.flops / 2 / WORK_PER_FIGURE
    if work.heads:
        row = "attention_odd_length" if work.columns % _ALIGNED_KEYS else "attention"
        figures /= 2 * work.size
    known = sorted((c.size, c.incumbent[cc]) for c in CASES if c.op == row and cc in c.incumbent)
    if not known:
        return [figures * WORK_PER_FIGURE / TENSOR_MACS_PER_CYCLE]
    return [figures * float(np.interp(work.size, *np.transpose(known)))]


def _launch_cycles(cc: int, work: Work, plan: Plan) -> float:
    library = Path(library_path("attention", cc))
    symbol = resources.of_kernel(library.parent, plan.function).symbol
    tile_batch, tile_rows, tile_columns = plan.tile
    if (bound := _bound(cc, symbol)) is None:
        cycles, macs = _every_instruction_once(library, cc, symbol)
        if macs:  # This overrates the code outside its loops.
            return cycles / macs * work.flops / 2
        tiles = plan.blocks if work.heads else work.batch * ceil_div(work.rows, tile_rows)
        return tiles * plan.threads / 32 * cycles
    if work.heads:
        strips = round_up(work.batch, tile_batch) * work.heads
        queries = min(work.rows, plan.blocks * tile_batch // strips * tile_rows)
        scores = strips * round_up(queries, plan.step[0]) * round_up(work.columns, tile_columns)
        return bound * scores / WORK_PER_FIGURE
    padding = round_up(work.rows, plan.step[0]) / work.rows
    if work.columns and "WeightStationary" in plan.function:
        # Warps take the channels in powers of two, and the busiest scheduler decides.
        padding *= 2 ** math.ceil(math.log2(work.columns)) / work.columns
    return bound * padding * work.flops / 2 / WORK_PER_FIGURE


@functools.cache
def _bound(cc: int, symbol: str) -> float | None:
    return next(
        (cost_case(case, cc, None)[0].cycles for case in CASES if case.matches(symbol)), None
    )


@functools.cache
def _every_instruction_once(library: Path, cc: int, symbol: str) -> tuple[float, int]:
    """Return a warp's cycles and tensor MACs, for a kernel whose loops have no counted case."""
    flow = analyse(read_code(library, cc, symbol))
    code = list(flow.instructions_in(flow.blocks))
    return max(total_cycles(code, cc).values()), sum(map(tensor_macs, code))
