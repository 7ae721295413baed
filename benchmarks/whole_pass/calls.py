"""Reads a traced program: its FFI calls, and the arithmetic that its plain form needs."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any

from jax.extend.core import jaxprs_in_params

from legacy_kernels import ffi, registry
from legacy_kernels.ffi.op import Shaped

_OPS = {registry.generation_symbol(op, cc): op for op in ffi.OPS for cc in (70, 75)}


@dataclasses.dataclass(frozen=True)
class Call:
    op: str
    operands: tuple[Shaped, ...]
    results: tuple[Shaped, ...]
    attributes: frozenset[tuple[str, Any]] = frozenset()
    aliases: tuple[tuple[int, int], ...] = ()


def op_named(target: str) -> str | None:
    """Return the op behind an FFI target, if it is one of ours."""
    return _OPS.get(re.sub(r"_sm\d+$", "", target))


def count_calls(jaxpr: Any) -> dict[Call, int]:
    """Return each distinct call, and how often it would run if every branch were taken."""
    counts = collections.Counter[Call]()
    for equation, _, trips in _equations(jaxpr):
        if equation.primitive.name == "ffi_call":
            settings = equation.params
            operands, results = (
                tuple(Shaped(each.aval.shape, each.aval.dtype) for each in arrays)
                for arrays in (equation.invars, equation.outvars)
            )
            op = op_named(settings["target_name"]) or settings["target_name"]
            attributes = frozenset(settings["attributes"])
            counts[Call(op, operands, results, attributes, settings["input_output_aliases"])] += (
                trips
            )
    return dict(counts)


def arithmetic(jaxpr: Any) -> Iterator[tuple[str, int, int]]:
    """Yield the scope, the multiply-adds and the exponentials of each product and softmax."""
    for equation, scope, trips in _equations(jaxpr):
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            yield scope, trips * depth * equation.outvars[0].aval.size, 0
        elif equation.primitive.name == "exp":
            yield scope, 0, trips * equation.outvars[0].aval.size


def _equations(jaxpr: Any, outer: str = "", trips: int = 1) -> Iterator[tuple[Any, str, int]]:
    for equation in jaxpr.eqns:
        scope = f"{outer}/{equation.source_info.name_stack}"
        yield equation, scope, trips
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner, scope, trips * equation.params.get("length", 1))
