"""Whatever is wrong with a call, every handler says what, and launches nothing.

Most examples go to the handlers' checks through `plans.for_call`, which needs no compilation. A
few of each go through XLA as well, and must get the same words.
"""

import dataclasses
import re

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kernel_testing import EACH_OP, arguments_of, assert_refused, refusal

EACH_HANDLER = pytest.mark.parametrize("problem", EACH_OP, ids=lambda each: each.kernel)
DTYPES = ["float16", "float32", "uint8", "int32", "bool", jax.numpy.bfloat16]
VALUES = [True, np.int32(1), np.int64(1), np.float32(1), np.float64(1), "one", np.ones(2, np.int64)]
OPTIONAL = ("block_q", "block_k", "want_lse", "activation")
BROADCAST_AXES = ("Bb", "Hb", "Gs", "Go", "Gt", "R")


def replace(call, index, shape, dtype):
    # JAX itself refuses an alias between unlike arrays.
    call.aliases = {}
    if index < len(call.operands):
        call.operands[list(call.operands)[index]] = np.zeros(shape, dtype)
    else:
        call.results[index - len(call.operands)] = jax.ShapeDtypeStruct(shape, dtype)


def any_argument(draw, call):
    index, (name, argument) = draw(st.sampled_from(list(enumerate(arguments_of(call)))))
    return index, name, argument


def defined(call, index):
    return (call.op.operands + call.op.results)[index]


def is_free(call, index, axis):
    """Working space may have any size."""
    return (defined(call, index).name, axis) == ("partials", 1)


def wrong_counts(arguments):
    least = sum(each.mark != "??" for each in arguments)
    return st.integers(1, 2 * len(arguments) + 2).filter(lambda n: not least <= n <= len(arguments))


# Each of these spoils a call, and returns a pattern for what the handler should say.


def wrong_dtype(draw, call):
    index, name, argument = any_argument(draw, call)
    right = defined(call, index).dtype
    taken = [right] if right else ["float16", "float32", jax.numpy.bfloat16]
    dtype = draw(st.sampled_from([each for each in DTYPES if each not in taken]))
    replace(call, index, argument.shape, dtype)
    return f"{name} has dtype {np.dtype(dtype).name}, expected {right or '.*float'}"


def wrong_rank(draw, call):
    index, name, argument = any_argument(draw, call)
    old = argument.shape
    shape = draw(st.sampled_from([(), old[1:], old[:-1], (1, *old), (*old, 1), old + old]))
    replace(call, index, shape, argument.dtype)
    return re.escape(f"{name} has shape {list(shape)}, expected ")


def wrong_extent(draw, call):
    index, _, argument = any_argument(draw, call)
    shape = list(argument.shape)
    axis = draw(st.integers(0, len(shape) - 1))
    shape[axis] = draw(st.sampled_from([0, 1, shape[axis] + 1, shape[axis] + 8, 2 * shape[axis]]))
    assume(tuple(shape) != argument.shape and not is_free(call, index, axis))
    assume(shape[axis] != 1 or defined(call, index).axes[axis] not in BROADCAST_AXES)
    replace(call, index, tuple(shape), argument.dtype)
    # The argument that defines an extent is right by definition, so another may get the blame.
    names = "|".join(name for name, _ in arguments_of(call))
    return rf"({names}) has shape \[.*\], expected "


def wrong_count(draw, call):
    call.aliases = {}
    if draw(st.booleans()):
        arrays = list(call.operands.values())
        count = draw(wrong_counts(call.op.operands))
        call.operands = {str(i): each for i, each in enumerate((arrays * 3)[:count])}
        return f"the number of operands is {count}, expected .*{len(arrays)} "
    count = draw(wrong_counts(call.op.results))
    assume((call.kernel, count) != ("attention", 1))  # as the older client calls it
    call.results = (call.results * 5)[:count]
    return f"the number of results is {count}, expected "


def wrong_attribute(draw, call):
    name = draw(st.sampled_from([*call.attributes, "causal"]))
    if name not in call.attributes:
        call.attributes[name] = draw(st.sampled_from(VALUES))
        return f"attribute {name} is unknown, expected (only|none)"
    right = call.attributes.pop(name)
    others = [each for each in VALUES if type(each) is not type(right)]
    missing = [] if name in OPTIONAL else [None]
    infinite = [np.float32("nan"), np.float32("-inf")] * isinstance(right, np.float32)
    value = draw(st.sampled_from(missing + infinite + others))
    if value is not None:
        call.attributes[name] = value
    if type(value) is type(right):
        return f"attribute {name} is {value}, expected a finite number"
    return f"attribute {name} is .*, expected a scalar of dtype {np.asarray(right).dtype}"


FAULTS = [wrong_dtype, wrong_rank, wrong_extent, wrong_count, wrong_attribute]


@EACH_HANDLER
@pytest.mark.parametrize("fault", FAULTS, ids=lambda each: each.__name__)
@settings(max_examples=30)
@given(data=st.data())
def test_the_checks_name_the_fault(problem, fault, data):
    call = problem.call()
    pattern = fault(data.draw, call)
    assert re.match(f"{call.kernel}: {pattern}", refusal(75, call))


@EACH_HANDLER
@pytest.mark.jax_versions
@settings(max_examples=6)
@given(fault=st.sampled_from(FAULTS), data=st.data())
def test_xla_passes_the_message_on(backend, problem, fault, data):
    call = problem.call()
    fault(data.draw, call)
    # XLA drops a call whose results are all empty.
    assume(any(each.size for each in call.results))
    message = refusal(backend.cc, call).removeprefix(f"{call.kernel}: ")
    assert_refused(backend, call, message, at_start=True)


@EACH_HANDLER
def test_every_extent_of_every_argument_is_checked(problem):
    for index, (_, argument) in enumerate(arguments_of(problem.call())):
        for axis, step in enumerate(np.eye(argument.ndim, dtype=int)):
            call = problem.call()
            replace(call, index, tuple(argument.shape + step), argument.dtype)
            assert is_free(call, index, axis) or "has shape" in refusal(75, call)


@EACH_HANDLER
def test_only_the_documented_alias_is_taken(problem):
    call = problem.call()
    for operand, name in enumerate(call.operands):
        for result in range(len(call.results)):
            aliased = dataclasses.replace(call, aliases={operand: result})
            if (name, result) == (call.op.alias, 0):
                assert aliased.plans(75)
            else:
                assert f"{name} is aliased to a result" in refusal(75, aliased)
