"""Attention at the lengths that users bring, by whole blocks."""

import functools
from collections.abc import Mapping
from pathlib import Path

from cost_model.blocks import BlockCost, block_cost
from cost_model.control_flow import analyse
from cost_model.cuobjdump import read_code
from cost_model.ops import WORK_PER_FIGURE, attention_floor
from legacy_kernels import ffi, resources
from legacy_kernels.hardware.cards import ceil_div
from legacy_kernels.text import table

LENGTHS = (100, 136, 261, 384, 523, 600)
MOST_IDLE = 0.1

_HEAD_DIMS = (32, 8)
_BATCH = 4  # which fills every kernel's tile

_NOTES = """\
Modelled from the disassembly and the launch plans; nothing is measured. Cycles are per 1,024 useful
scores of a gated call, and count the code outside the loop and the padding of the last tiles.
An idle warp holds a place on its SM, and is charged as if it worked."""


def format_lengths(libraries: Mapping[int, Path]) -> tuple[str, float]:
    """Return the report, and the largest share of idle warps in it."""
    lines = [["head dim", "length", "arch", "launches", "idle warps", "cycles", "over the floor"]]
    most_idle = 0.0
    for head_dim in _HEAD_DIMS:
        for length in LENGTHS:
            for cc, library in libraries.items():
                launches, idle, cycles = cost_at(library, cc, head_dim, length)
                figures = (
                    f"{idle:.0%}",
                    f"{cycles:.0f}",
                    f"{cycles / attention_floor(head_dim):.2f}",
                )
                lines.append([str(head_dim), str(length), f"sm_{cc}", str(launches), *figures])
                most_idle = max(most_idle, idle)
    return f"{table(lines, labels=0)}\n\n{_NOTES}", most_idle


def cost_at(library: Path, cc: int, head_dim: int, length: int) -> tuple[int, float, float]:
    """Return a call's launches, its share of idle warps, and its cycles."""
    plans = ffi.attention.sketch(N=_BATCH, H=1, Sq=length, Sk=length, D=head_dim).plans(cc)
    strips = cycles = 0.0
    for plan in plans:
        batch_rows, _, keys = plan.tile
        warps = plan.blocks * plan.threads / 32
        symbol = resources.of_kernel(library.parent, plan.function).symbol
        cycles += warps * _block(library, cc, symbol, batch_rows).cycles(ceil_div(length, keys))
        strips += warps * batch_rows
    busy = _BATCH * ceil_div(length, plans[0].step[0])
    return len(plans), 1 - busy / strips, cycles * WORK_PER_FIGURE / (_BATCH * length**2)


@functools.cache
def _block(library: Path, cc: int, symbol: str, batch_rows: int) -> BlockCost:
    return block_cost(analyse(read_code(library, cc, symbol)), batch_rows, cc)
