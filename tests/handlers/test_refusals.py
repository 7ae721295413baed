"""A call outside the contract gets an error that names the op, the argument, and both values."""

import dataclasses

import jax
import numpy as np
import pytest

from kernel_testing import HandlerError, assert_refused, assert_right, changed, label
from legacy_kernels.check.problems import (
    Attention,
    GatedDualProj,
    GatedOutput,
    LayerNorm,
    LnGatedDualProj,
    LnLinear,
    LnProjection,
    OpmFactors,
    OpmFinish,
    OpmOuter,
    OpmUpdate,
    OutputProjection,
    PackedAttention,
    Transition,
    TrimmedAttention,
    TrimulEpilogue,
    TrimulUpdate,
)

pytestmark = pytest.mark.jax_versions

ATTENTION = Attention(2, 3, 5, 9, 16)
NORM = LayerNorm(3, 16)
PROJECTION = GatedDualProj(3, 16, 8)
PACKED = PackedAttention(2, 3, 5, 16)
LN_PROJECTION = LnProjection(3, 64, 64, 4)


@pytest.mark.parametrize(
    ("problem", "name", "shape", "expected"),
    [
        (ATTENTION, "q", (2, 3, 80), "rank 4"),
        (ATTENTION, "q", (2, 3, 5, 40), "a head dimension D among 8, 16, 24, 32, 48, 64, 96, 128"),
        (ATTENTION, "k", (2, 3, 9, 32), "[2, 3, 9, 16]"),
        (ATTENTION, "k", (1, 3, 9, 16), "[2, 3, 9, 16]"),
        (ATTENTION, "v", (2, 3, 8, 16), "[2, 3, 9, 16]"),
        (ATTENTION, "bias", (3, 9, 5), "[3, 5, 9]"),
        (ATTENTION, "kmask", (1, 9), "[2, 9]"),
        (ATTENTION, "out", (2, 3, 4, 16), "[2, 3, 5, 16]"),
        (ATTENTION, "lse", (1,), "[2, 3, 5]"),
        (ATTENTION, "q", (0, 3, 2**24 + 1, 16), "Sq of at most 16777216"),
        (ATTENTION, "k", (0, 3, 2**24 + 1, 16), "Sk of at most 16777216"),
        (NORM, "x", (1, 3, 16), "rank 2"),
        (NORM, "x", (0, 2**30 + 1), "C of at most 1073741824"),
        (NORM, "scale", (15,), "[16]"),
        (NORM, "offset", (1, 16), "[16]"),
        (NORM, "out", (2, 16), "[3, 16]"),
        (PROJECTION, "x", (48,), "rank 2"),
        (PROJECTION, "x", (0, 2**30 + 1), "K of at most 1073741824"),
        (PROJECTION, "wp", (15, 8), "[16, 8]"),
        (PROJECTION, "bp", (7,), "[8]"),
        (PROJECTION, "wg", (8, 16), "[16, 8]"),
        (PROJECTION, "bg", (), "[8]"),
        (PROJECTION, "mask", (2,), "[3]"),
        (PROJECTION, "out", (3, 7), "[3, 8]"),
        (PACKED, "p", (2, 5, 2, 3, 16), "G among 3, 4"),
        (PACKED, "p", (0, 2**24 + 1, 4, 3, 16), "Y of at most 16777216"),
        (PACKED, "p", (0, 5, 4, 2**20 + 1, 16), "H of at most 1048576"),
        (PackedAttention(2, 4, 5, 32, column=True), "p", (0, 2**22, 4, 4, 32), "Y of at most"),
        (PackedAttention(2, 3, 5, 16, column=True), "kmask", (5, 2), "[2, 5], as [Y, X]"),
        (TrimmedAttention(2, 3, 5, 16, live=4), "lims", (2,), "[3], as [N + 1]"),
        (LN_PROJECTION, "keep", (3,), "[1], as the placeholder"),
        (LnProjection(3, 64, 0, 4), "p", (3, 0), "[1], as the placeholder"),
        (LnProjection(3, 64, 64, 0), "wbT", (4, 64), "[1], as the placeholder"),
        (OutputProjection(3, 64, 32), "residual", (3, 32), "[1], as the placeholder"),
        (OutputProjection(3, 64, 32, keep=True), "keep", (1,), "[3], as [M]"),
        (Transition(3, 64, 128), "w2T", (64, 128), "[2, 64, 64]"),
        (OpmUpdate(3, 5, 8, 16, keep=True), "keep", (3, 5), "[15]"),
        (OpmOuter(3, 5, 8, 16), "left", (8, 3, 8), "[16, 3, 8]"),
        (OpmOuter(3, 5, 8, 16), "right", (16, 5, 16), "[16, 5, 32]"),
    ],
)
def test_wrong_shape(backend, problem, name, shape, expected):
    call = changed(problem.call(), name, shape)
    assert_refused(backend, call, f"{name} has shape {list(shape)}, expected {expected}")


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (PackedAttention(2, 1, 9, 40), "a head dimension D among 8, 16,"),
        (LnGatedDualProj(3, 192, 64), "K among 64, 128, 256, 320, 448"),
        (LnGatedDualProj(3, 64, 96), "P to be a multiple of 64"),
        (TrimulEpilogue(3, 64, 32, 32), "A among 64, 128, 256, 320, 448"),
        (TrimulEpilogue(3, 256, 128, 32), "C among 64, 128"),
        (TrimulEpilogue(3, 320, 256, 32), "[256, 3], as [C, M], where C = A above 128"),
        (TrimulEpilogue(3, 64, 64, 48), "O to be a multiple of 32"),
        (TrimulEpilogue(3, 64, 64, 128, True), "[64, 64], as [O, C], where O = A with add_input"),
        (LnProjection(3, 256, 64, 4), "K among 64, 128"),
        (LnProjection(3, 64, 96, 4), "0 to 1048576, in steps of 64"),
        (LnProjection(3, 64, 64, 33), "0 to 32"),
        (OutputProjection(3, 320, 64), "K among 64, 128, 256"),
        (OutputProjection(3, 64, 48), "N to be a multiple of 32"),
        (Transition(3, 320, 64), "C among 64, 128, 256"),
        (Transition(3, 64, 96), "H to be a multiple of 64"),
        (Transition(3, 64, 0), "H of at least 64"),
        (OpmUpdate(3, 5, 12, 16), "K to be a multiple of 8"),
        (OpmUpdate(3, 5, 8, 48), "F among 16, 32, 64, 128"),
        (OpmOuter(3, 5, 12, 16), "C to be a multiple of 8"),
        (OpmOuter(3, 5, 0, 16), "C of at least 8"),
        (LnLinear(3, 128), "K among 64, 256"),
        (LnLinear(3, 64, 48), "N to be a multiple of 32"),
        (OpmFactors(3, 64, 32), "[64, 64], as [64, K]"),
        (GatedOutput(3, 256), "C among 64, 128"),
        (GatedOutput(7, 64, repeats=2), "an R that divides M = 7"),
        (TrimulUpdate(3, 64), "M to be a multiple of 2"),
        (OpmFinish(3, 5, 0, 16), "C of at least 1"),
        (OpmFinish(3, 5, 2, 12), "F to be a multiple of 8"),
        (OpmFinish(3, 5, 2, 16, margin=1), "B = R = 5, or less if out replaces residual"),
        (OpmOuter(3, 5, 8, 256), "F among 16, 32, 64, 128"),
    ],
    ids=lambda each: label(each) if hasattr(each, "kernel") else "",
)
def test_sizes_without_a_kernel(backend, problem, message):
    call = dataclasses.replace(problem.call(), aliases={})
    assert_refused(backend, call, f"expected {message}")


@pytest.mark.parametrize(
    ("problem", "name", "shape", "expected"),
    [
        (OutputProjection(3, 64, 32), "wT", (2**20 + 32, 64), "N of at most 1048576"),
        (Transition(3, 64, 64), "x", (2**29 + 1, 64), "M of at most 536870912"),
        (OpmUpdate(3, 5, 8, 16), "lhs", (2**23 + 1, 8), "B of at most 8388608"),
    ],
)
def test_too_many_rows(problem, name, shape, expected):
    call = changed(problem.call(), name, shape)
    with pytest.raises(ValueError, match=f"{name} has shape .*, expected {expected}"):
        call.plans(75)


def test_no_keys(backend):
    assert_refused(backend, Attention(1, 1, 1, 0, 16).call(), "expected at least one key")


@pytest.mark.parametrize(
    ("problem", "name", "value", "message"),
    [
        (ATTENTION, "scale", None, "is missing, expected a scalar of dtype float32"),
        (ATTENTION, "scale", np.float64(1), "is float64, expected a scalar of dtype float32"),
        (ATTENTION, "scale", "one", "is a string, expected"),
        (ATTENTION, "scale", np.ones(2, np.float32), "is an array, expected"),
        (ATTENTION, "scale", np.float32("nan"), "is nan, expected a finite number"),
        (ATTENTION, "scale", np.float32(-1e30), "is -1e+30, expected a magnitude of at most 1e20"),
        (ATTENTION, "want_lse", np.int64(1), "is int64, expected a scalar of dtype bool"),
        (ATTENTION, "block_q", np.int32(1), "is int32, expected a scalar of dtype int64"),
        (ATTENTION, "causal", True, "is unknown, expected only scale, block_q, block_k, want_lse"),
        (NORM, "eps", None, "is missing"),
        (NORM, "eps", np.float32(-1), "is -1, expected zero or more"),
        (NORM, "eps", np.float32("inf"), "is inf, expected a finite number"),
        (PROJECTION, "activation", np.int64(7), "is 7, expected 0 (sigmoid) or 1 (swish)"),
        (PROJECTION, "activaton", np.int64(1), "is unknown, expected only activation"),
        (LN_PROJECTION, "eps", np.float32(-1), "is -1, expected zero or more"),
        (LN_PROJECTION, "n", np.int64(-64), "is -64, expected 0 to"),
        (LN_PROJECTION, "heads", np.int64(2**32 + 4), "is 4.29497e+09, expected 0 to 32"),
        (
            OpmFinish(3, 5, 2, 16, margin=1),
            "first_row",
            np.int64(3),
            "is 3, expected 0 to R - B = 2",
        ),
        (OpmFinish(3, 5, 2, 16), "first_row", np.int64(-1), "is -1, expected 0 to R - B = 0"),
        (OpmOuter(3, 5, 8, 16), "eps", np.float32(1), "is unknown, expected none"),
    ],
)
def test_wrong_attribute(backend, problem, name, value, message):
    call = problem.call()
    call.attributes[name] = value
    if value is None:
        del call.attributes[name]
    assert_refused(backend, call, f"attribute {name} {message}")


def test_lse_wanted_without_a_result_for_it(backend):
    call = ATTENTION.call()
    del call.results[1]
    assert_refused(backend, call, "want_lse is true with 1 result, expected 2")


@pytest.mark.parametrize("problem", [ATTENTION, NORM, PROJECTION], ids=lambda each: each.kernel)
def test_wrong_counts(backend, problem):
    call = problem.call()
    count = len(call.operands)
    call.operands.popitem()
    assert_refused(backend, call, f"the number of operands is {count - 1}, expected {count}")
    call = problem.call()
    call.results *= 2
    assert_refused(backend, call, f"the number of results is {len(call.results)}, expected 1")
    assert_right(backend, problem.call())


@pytest.mark.parametrize(
    ("problem", "index", "name"),
    [
        (Attention(1, 1, 9, 9, 8), 1, "k"),
        (GatedDualProj(3, 8, 8), 0, "x"),
        (OutputProjection(3, 64, 64), 0, "x"),
        (TrimulEpilogue(3, 64, 64, 64), 1, "x"),
    ],
)
def test_alias_that_the_kernel_would_read_after_writing(backend, problem, index, name):
    call = problem.call()
    target = backend.target(call.kernel)
    aliased = jax.ffi.ffi_call(target, call.results, input_output_aliases={index: 0})
    operands = jax.device_put([*call.operands.values()], backend.device)
    with pytest.raises(HandlerError, match=f"{call.kernel}: {name} is aliased to a result"):
        jax.block_until_ready(aliased(*operands, **call.attributes))
