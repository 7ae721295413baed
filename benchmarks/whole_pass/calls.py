"""Reads a traced program: its FFI calls, and the arithmetic that its plain form needs."""

import collections
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jax.extend.core import jaxprs_in_params

from cost_model import ModelError
from legacy_kernels import ffi, registry
from legacy_kernels.ffi import Call as Call
from legacy_kernels.ffi.arguments import Shaped

_OPS = {registry.generation_symbol(op, cc): op for op in ffi.OPS for cc in (70, 75)}


def op_named(target: str) -> str | None:
    """Return the op behind an FFI target, if it is one of ours."""
    return _OPS.get(re.sub(r"_sm\d+$", "", target))


def call_of(op: str, operands: Iterable[Any], results: Iterable[Any]) -> Call:
    names = (each.name for each in ffi.OPS[op].operands)
    shapes = dict(zip(names, map(Shaped.of, operands), strict=False))
    return Call(op, shapes, list(map(Shaped.of, results)), {})


def count_calls(jaxpr: Any) -> dict[Call, int]:
    """Return each distinct call, and how often it would run if every branch were taken."""
    counts = collections.Counter[Call]()
    for equation, _, trips in _equations(jaxpr):
        if equation.primitive.name == "ffi_call":
            settings = equation.params
            if (op := op_named(settings["target_name"])) is None:
                raise ModelError(f"the cost of a call to {settings['target_name']} is unknown")
            arrays = ([each.aval for each in side] for side in (equation.invars, equation.outvars))
            call = call_of(op, *arrays)
            call.attributes.update(settings["attributes"])
            call.aliases.update(settings["input_output_aliases"])
            counts[call] += trips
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
