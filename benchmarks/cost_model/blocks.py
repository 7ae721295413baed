"""A whole block of attention: the code that it runs through, and its cost at a given length."""

from collections.abc import Sequence
from dataclasses import dataclass

from cost_model.control_flow import ControlFlow
from cost_model.resources import access_bits, total_cycles
from cost_model.sass import Instruction
from cost_model.steady_path import main_loop, steady_iteration

INSTRUCTION_BYTES = 16
MOST_CODE_BYTES = 40 * 1024  # on a T4, whose instruction cache holds 46 KB

_LEAST_FIX_UP = 16
_ORDINARY_WORK = ("HMMA", "MUFU", "FSEL", "SEL", "CS2R", "IMAD", "LDG", "LDS", "STG", "STS")


@dataclass(frozen=True)
class BlockCost:
    """For a gated call with some masked keys, and all but `code_bytes` for one warp."""

    code_bytes: int
    outside_instructions: int  # of that code, those outside the loop over keys
    outside_cycles: float
    tile_cycles: float

    def cycles(self, key_tiles: int) -> float:
        """The phases follow one another, so each takes as long as its own busiest resource."""
        return self.outside_cycles + key_tiles * self.tile_cycles


def block_cost(flow: ControlFlow, batch_rows: int, cc: int) -> BlockCost:
    rare = frozenset[int]()
    for arm in sorted(flow.arms(), key=len):  # A rare arm does not make the one around it rare.
        if _is_rare(flow, arm - rare):
            rare |= arm
    executed = flow.blocks.keys() - rare
    outside = executed - main_loop(flow).body
    # The only other loop that is not rare finishes the batch rows.
    for_each_row = {block for loop in flow.loops.values() for block in loop.body} & outside
    once = list(flow.instructions_in(outside))
    again = list(flow.instructions_in(for_each_row)) * (batch_rows - 1)
    steady = flow.instructions_in(steady_iteration(flow))
    return BlockCost(
        code_bytes=INSTRUCTION_BYTES * len(list(flow.instructions_in(executed))),
        outside_instructions=len(once),
        outside_cycles=max(total_cycles(once + again, cc).values()),
        tile_cycles=max(total_cycles(steady, cc).values()),
    )


def _is_rare(flow: ControlFlow, arm: frozenset[int]) -> bool:
    """Tell the arms that an ordinary call skips by what they hold."""
    code = list(flow.instructions_in(arm))
    mnemonics = {each.mnemonic for each in code}
    if "MUFU.EX2" in mnemonics:
        return False
    return (
        "MUFU.LG2" in mnemonics  # the log-sum-exp
        or any(each.opcode == "LDG" and access_bits(each) == 16 for each in code)  # the bias's end
        or any(loop.body <= arm for loop in flow.loops.values())  # a negative scale, no live key
        or _only_adjusts(code)  # values at the edge of their range
    )


def _only_adjusts(code: Sequence[Instruction]) -> bool:
    ordinary = sum(each.opcode in _ORDINARY_WORK for each in code)
    return len(code) >= _LEAST_FIX_UP and ordinary < len(code) / 4
