"""The bytes and the SM cycles of one launch: a fusion of XLA's, a GEMM, or one of the kernels."""

import collections
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable

import numpy as np

from cost import cost_call
from cost_model import ModelError
from cost_model.ops import CASES, WORK_PER_FIGURE
from cost_model.resources import TENSOR_MACS_PER_CYCLE
from legacy_kernels import ffi
from whole_pass.calls import Call, op_named
from whole_pass.hlo import Array, Computations, Instruction

LANES, EXPONENTIALS = 64, 16  # of one SM in one cycle

FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_SLICES = {"slice", "dynamic-slice", "gather"}
_SPREADS = {"broadcast", "concatenate", "pad"} | _SLICES
_MOVES = FREE | _SPREADS | {"copy", "transpose", "reshape", "iota", "dynamic-update-slice"}
_SLOW = {"exponential", "log", "tanh", "logistic", "divide", "sqrt", "rsqrt", "power", "atan2"}
_ALIGNED_KEYS = 8

# From an op and a size, as cost.py names them, to SM cycles per 1,024 scores or multiply-adds.
Bounds = Callable[[str, int], float]


@dataclasses.dataclass
class Launch:
    kind: str
    moved: list[tuple[float, int]]  # for each array, the bytes touched and the bytes that it has
    cycles: float = 0


@functools.cache
def our_bound(cc: int, op: str, size: int) -> float:
    """Count it from the installed machine code. A size with no row takes the nearest one's."""
    sizes = [case.size for case in CASES if case.op == op]
    return cost_call(op, min(sizes, key=lambda each: abs(each - size)), cc, None).cycles


def pypi_bound(cc: int, op: str, size: int) -> float:
    """Interpolate between the sizes that were counted, and beyond them take the nearest."""
    known = sorted((c.size, c.incumbent[cc]) for c in CASES if c.op == op and c.incumbent)
    if not known:
        return WORK_PER_FIGURE / TENSOR_MACS_PER_CYCLE
    return float(np.interp(size, *np.transpose(known)))


def launch_of(instruction: Instruction, computations: Computations, bounds: Bounds) -> Launch:
    operands = [array for operand in instruction.operands for array in operand.results]
    target = instruction.field(r'custom_call_target="(.*?)"')
    if instruction.code == "fusion":
        return _fusion(computations[instruction.field(r"calls=%([\w.-]+)")])
    if target.startswith("__cublas"):
        return _gemm(instruction)
    moved = _whole([*operands, *instruction.results])
    if op := op_named(target):
        names = (each.name for each in ffi.OPS[op].operands)
        # No fold makes a causal call.
        call = Call(op, dict(zip(names, operands, strict=False)), [], {"is_causal": False})
        return Launch(op, moved, _kernel_cycles(call, bounds))
    if target and not re.match(r"__cub|cu[a-z]+_|xla\.gpu", target):
        raise ModelError(f"the cost of a call to {target} is unknown")
    return Launch("copy" if instruction.code == "copy" else "other", moved)


def _kernel_cycles(call: Call, bounds: Bounds) -> float:
    work = call.work
    figures = call.op.uses_tensor_cores * work.flops / 2 / WORK_PER_FIGURE
    if not work.heads:
        return figures and figures * bounds(call.kernel, work.size)
    row = "attention_odd_length" if work.columns % _ALIGNED_KEYS else "attention"
    return figures / (2 * work.size) * bounds(row, work.size)


def _gemm(instruction: Instruction) -> Launch:
    left, result = instruction.operands[0].results[0], instruction.results[0]  # then a workspace
    summed = re.findall(r"\d+", instruction.field(r'lhs_contracting_dimensions"?[:=]\s*\[(.*?)\]'))
    macs = result.size * math.prod(left.shape[int(axis)] for axis in summed)
    moved = _whole([result, *(operand.results[0] for operand in instruction.operands)])
    rate = TENSOR_MACS_PER_CYCLE if left.dtype == "f16" else LANES
    return Launch(f"GEMM in {left.dtype}", moved, macs / rate)


def _fusion(body: list[Instruction]) -> Launch:
    """Follow the share of each array that is needed, from the results back to the parameters."""
    launch, in_place = Launch("elementwise", []), set()
    needed: dict[str, float] = collections.defaultdict(float)
    for root in body[-1].operands if body[-1].code == "tuple" else body[-1:]:
        needed[root.name] = 1
        while root.code == "bitcast":
            root = root.operands[0]
        written = root.results
        if root.code == "dynamic-update-slice":
            in_place.add(root.name)
            written = root.operands[1].results
        launch.moved += [(a.bytes, b.bytes) for a, b in zip(written, root.results, strict=True)]
    for each in reversed(body):
        share = needed[each.name]
        elements = share * each.results[0].size
        if each.code == "parameter":
            launch.moved.append((share * each.results[0].bytes, each.results[0].bytes))
        for index, operand in enumerate(each.operands):
            part, old = elements / max(1, operand.results[0].size), needed[operand.name]
            if each.code in _SLICES and index == 0:
                needed[operand.name] = min(1, old + part)
            elif not (each.name in in_place and index == 0):
                needed[operand.name] = max(old, min(1, part) if each.code in _SPREADS else share)
        if each.code in ("reduce", "reduce-window", "dot"):
            launch.cycles += share * each.operands[0].results[0].size / LANES
        elif each.code not in _MOVES:
            launch.cycles += elements / (EXPONENTIALS if each.code in _SLOW else LANES)

    largest = max(moved for moved, _ in launch.moved)
    codes = {each.code for each in body if needed[each.name] * each.results[0].bytes >= largest / 4}
    if any(each.code == "reduce" for each in body):
        launch.kind = "reduction"
    elif "transpose" in codes:
        launch.kind = "transpose"
    elif codes <= _MOVES | {"convert"}:
        launch.kind = "copy"
    return launch


def _whole(arrays: Iterable[Array]) -> list[tuple[float, int]]:
    return [(array.bytes, array.bytes) for array in arrays]
