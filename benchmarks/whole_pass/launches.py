"""The bytes and the SM cycles of one launch: a fusion of XLA's, a GEMM, or one of the kernels."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterable

from cost_model import ModelError
from cost_model.resources import TENSOR_MACS_PER_CYCLE
from legacy_kernels import ffi
from whole_pass.calls import Call, op_named
from whole_pass.hlo import Array, Computations, Instruction
from whole_pass.kernels import Cycles

LANES, EXPONENTIALS = 64, 16  # of one SM in one cycle

FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_SLICES = {"slice", "dynamic-slice", "gather"}
_SPREADS = {"broadcast", "concatenate", "pad"} | _SLICES
_MOVES = FREE | _SPREADS | {"copy", "transpose", "reshape", "iota", "dynamic-update-slice"}
_SLOW = {"exponential", "log", "tanh", "logistic", "divide", "sqrt", "rsqrt", "power", "atan2"}


@dataclasses.dataclass
class Launch:
    kind: str
    moved: list[tuple[float, int]]  # for each array, the bytes touched and the bytes that it has
    cycles: float = 0


def launches_of(
    instruction: Instruction, computations: Computations, cycles: Cycles
) -> list[Launch]:
    operands = [array for operand in instruction.operands for array in operand.results]
    target = instruction.field(r'custom_call_target="(.*?)"')
    if instruction.code == "fusion":
        return [_fusion(computations[instruction.field(r"calls=%([\w.-]+)")])]
    if target.startswith("__cublas"):
        return [_gemm(instruction)]
    if op := op_named(target):
        names = (each.name for each in ffi.OPS[op].operands)
        call = Call(op, dict(zip(names, operands, strict=False)), instruction.results, {})
        first, *later = cycles(call)
        return [Launch(op, _moved_by(call), first)] + [
            Launch(op, _keys_and_values(call), each) for each in later
        ]
    if target and not re.match(r"__cub|cu[a-z]+_|xla\.gpu", target):
        raise ModelError(f"the cost of a call to {target} is unknown")
    moved = _whole([*operands, *instruction.results])
    return [Launch("copy" if instruction.code == "copy" else "other", moved)]


def _moved_by(call: Call) -> list[tuple[float, int]]:
    if call.kernel != "opm_finish":
        return _whole([*call.operands.values(), *call.results])
    # It touches one strip of the arrays that are shaped like the pair.
    outer, weights, _, _, *like_pair = call.operands.values()
    share = outer.shape[0] / call.results[0].shape[0]
    strips = [(share * each.bytes, each.bytes) for each in (*like_pair, *call.results)]
    return _whole([outer, weights]) + strips


def _keys_and_values(call: Call) -> list[tuple[float, int]]:
    """Attention's launch for the leftover queries reads them again."""
    if (packed := call.operands.get("p")) is None:
        return _whole([call.operands["k"], call.operands["v"]])
    return [(packed.bytes * 2 / packed.shape[2], packed.bytes)]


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
