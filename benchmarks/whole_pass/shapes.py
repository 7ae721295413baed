"""What a traced call computes, in the axes of `Plan.tile`."""

import math
from dataclasses import dataclass

from legacy_kernels import ffi
from whole_pass.calls import Call


@dataclass(frozen=True)
class Shape:
    size: int  # The head dimension or the input's width, as in the cost rows.
    batch: int
    rows: int
    columns: int
    heads: int = 0  # Only attention has any.

    def __str__(self) -> str:
        if self.heads:
            return f"N={self.batch} H={self.heads} {self.rows}x{self.columns} D={self.size}"
        rows = f"{self.rows}x{self.batch}" if self.batch > 1 else self.rows
        return f"M={rows} {self.size} to {self.columns}"


def multiply_adds(call: Call) -> int:
    """Count those of a call that skips nothing."""
    shape = shape_of(call)
    if shape.heads:
        return 2 * shape.heads * shape.batch * shape.rows * shape.columns * shape.size
    sizes = {
        each.name: math.prod(array.shape)
        for each, array in zip(ffi.OPS[call.op].operands, call.operands, strict=False)
        if len(array.shape) > 1
    }
    if call.op == "opm_outer":
        return shape.batch * shape.rows * (sizes["wT"] + 16 * shape.size)
    # Each row meets every weight once.
    return shape.rows * sum(size for name, size in sizes.items() if name[0] == "w" or name == "t")


def shape_of(call: Call) -> Shape:
    first, second, third = (operand.shape for operand in call.operands[:3])
    result = call.results[0].shape
    match call.op:
        case "attention":
            return Shape(first[3], first[0], first[2], second[2], heads=first[1])
        case "dot_product_attention":
            return Shape(first[3], first[0], first[1], second[1], heads=first[2])
        case "attention_packed" | "attention_packed_trim":
            return Shape(first[4], third[0], third[1], third[1], heads=first[3])
        case "ln_gated_dual_proj":
            return Shape(first[1], 1, first[0], 2 * result[0])
        case "ln_projection":
            return Shape(first[1], 1, first[0], result[1] if len(result) == 2 else 0)
        case "trimul_epilogue":
            return Shape(first[0], 1, result[0], result[1])
        case "opm_outer":
            return Shape(third[1], result[1], result[0], result[2])
        case _:
            return Shape(first[1], 1, first[0], math.prod(result[1:]))
