"""The fused ops on data that breaks careless arithmetic."""

import numpy as np
import pytest

from kernel_testing import assert_close, assert_right, assert_same_bits, label, run
from legacy_kernels.check.problems import (
    GatedOutput,
    LnGatedDualProj,
    LnLinear,
    LnProjection,
    OpmFactors,
    OpmOuter,
    OpmUpdate,
    OutputProjection,
    Transition,
    TrimulEpilogue,
    TrimulUpdate,
)

EACH_NORM = pytest.mark.parametrize(
    "problem",
    [
        *(LnGatedDualProj(9, depth, 64) for depth in (64, 128, 320)),
        *(TrimulEpilogue(9, size, size, 32) for size in (64, 128, 448)),
        *(LnProjection(9, depth, 64, 4) for depth in (64, 128)),
        *(Transition(9, width, 64) for width in (64, 128, 256)),
        *(kind(9, width) for kind in (LnLinear, OpmFactors) for width in (64, 256)),
        *(kind(10, width) for kind in (GatedOutput, TrimulUpdate) for width in (64, 128)),
    ],
    ids=label,
)
EACH_EPILOGUE = pytest.mark.parametrize(
    "problem",
    [TrimulEpilogue(rows, size, size, 64) for size in (64, 128, 320) for rows in (40, 43)],
    ids=label,
)


def normalised_rows(call):
    x_cm = call.operands.get("x_cm")
    return [call.operands["x"]] + ([] if x_cm is None else [x_cm.T])


@EACH_NORM
def test_variance_does_not_cancel(backend, problem):
    call = problem.call()
    for rows in normalised_rows(call):
        rows[:] = 1000
        np.fill_diagonal(rows, 1000.5)
    assert_right(backend, call)


@EACH_NORM
def test_norm_of_extreme_and_of_constant_rows(backend, problem):
    call = problem.call()
    for rows in normalised_rows(call):
        rows[:3, ::2], rows[:3, 1::2] = 60000, -60000
        rows[3:6] = 0
        rows[6] = -7
    assert_right(backend, call)


@EACH_NORM
@pytest.mark.parametrize("eps", [0, 1e-5, 2])
def test_eps_is_the_one_given(backend, problem, eps):
    call = problem.call()
    call.attributes["eps"] = np.float32(eps)
    for rows in normalised_rows(call):
        rows[::2] /= 512
    assert_right(backend, call)


@EACH_EPILOGUE
@pytest.mark.parametrize(("factor", "mean"), [(1e6, 0), (1e13, 0), (1e-9, 0), (100, 1e6)])
def test_the_triangle_product_may_be_far_outside_fp16(backend, problem, factor, mean):
    call = problem.call()
    call.attributes["eps"] = np.float32(1e-5 * min(factor, 1) ** 2)
    call.operands["x_cm"] = call.operands["x_cm"] * np.float32(factor) + np.float32(mean)
    assert_right(backend, call)


@pytest.mark.parametrize(
    ("problem", "weights"),
    [(LnGatedDualProj(9, 128, 64), "wpT"), (TrimulEpilogue(9, 128, 128, 32), "woT")],
    ids=["ln_gated_dual_proj", "trimul_epilogue"],
)
def test_overflow_before_gating(backend, problem, weights):
    call = problem.call()
    for name, value in {"s": 0, "o": 32, weights: 32, "wgT": 0, "bg": -4}.items():
        call.operands[name][:] = value
    np.testing.assert_allclose(assert_right(backend, call), 2357.5, atol=2)


@pytest.mark.parametrize(
    "problem",
    [
        LnGatedDualProj(9, 64, 64),
        TrimulEpilogue(9, 64, 64, 32),
        GatedOutput(9, 64),
        TrimulUpdate(10, 64),
    ],
    ids=label,
)
def test_saturated_gates(backend, problem):
    call = problem.call()
    call.operands["bg"][::2], call.operands["bg"][1::2] = 60000, -60000
    assert_right(backend, call)


@pytest.mark.parametrize(
    ("problem", "values"),
    [
        (OutputProjection(9, 64, 64, residual=True), {"x": 50, "wT": 25, "b": 0}),
        (OpmUpdate(3, 3, 32, 16, residual=True), {"lhs": 50, "t": 50, "bias": 80, "norm": 1}),
        (Transition(9, 64, 64, residual=True), {"w1T": 0, "b1": 50, "w2T": 25, "b2": 0}),
        (
            TrimulEpilogue(9, 64, 64, 64, residual=True),
            {"s": 0, "o": 50, "woT": 25, "bo": 0, "wgT": 0, "bg": 30},
        ),
    ],
    ids=lambda each: getattr(each, "kernel", ""),
)
def test_the_residual_is_added_before_rounding(backend, problem, values):
    """Each update is 80000, past fp16's range until the residual takes 60000 off it."""
    call = problem.call()
    for name, value in values.items():
        call.operands[name][:] = value
    (residual,) = call.aliases
    list(call.operands.values())[residual][:] = -60000
    np.testing.assert_allclose(assert_right(backend, call), 20000, atol=16)


@pytest.mark.parametrize(
    "problem",
    [
        LnGatedDualProj(43, 64, 64),
        TrimulEpilogue(43, 64, 64, 64),
        LnProjection(43, 64, 64, 0),
        OutputProjection(43, 64, 64),
        Transition(43, 64, 128),
    ],
    ids=label,
)
def test_nan_in_a_live_row_fills_that_row_alone(backend, problem):
    call = problem.call()
    before = run(backend, call)[0]
    call.operands["x"][5, 9] = np.nan
    after = run(backend, call)[0]
    if call.kernel == "ln_gated_dual_proj":
        before, after = before.T, after.T
    assert np.isnan(after[5]).all()
    others = np.arange(43) != 5
    assert_same_bits(after[others], before[others])


@pytest.mark.parametrize("residual", [False, True])
def test_opm_update_with_a_norm_of_zero(backend, residual):
    call = OpmUpdate(9, 5, 32, 32, residual).call()
    call.operands["norm"][:] = 0
    assert np.abs(assert_right(backend, call)).max() > 1000


def test_opm_update_divides_before_rounding(backend):
    call = OpmUpdate(9, 5, 512, 32).call()
    for name in ("lhs", "t"):
        call.operands[name] *= np.float16(1024)
    call.operands["norm"] *= 512
    assert_right(backend, call)


@pytest.mark.parametrize("features", [16, 128])
@pytest.mark.parametrize(
    "exponents",
    [(10, 10, -9), (-10, -10, 14), (-11, 12, 10), (12, -11, 10), (14, -10, -8), (13, 13, -16)],
    ids=str,
)
def test_opm_outer_with_any_two_factors_outside_fp16(backend, exponents, features):
    """Whichever pair is multiplied first, some case overflows or underflows it."""
    call = OpmOuter(9, 5, 32, features).call()
    for operand, exponent in zip(call.operands.values(), exponents, strict=True):
        operand[:] = np.clip(operand, -3.9, 3.9) * np.float32(2.0**exponent)
    assert_right(backend, call)


def test_opm_outer_at_the_top_of_fp16(backend):
    call = OpmOuter(3, 4, 16, 16).call()
    left, right, weights = call.operands.values()
    left[:], right[:], weights[:] = 65504, 65504, 0
    weights[:, 37] = 2.0**-24
    np.testing.assert_allclose(assert_right(backend, call), 4092, atol=8)


@pytest.mark.parametrize(("name", "axis"), [("left", 0), ("right", 1)])
def test_opm_outer_keeps_small_pairs_beside_large_ones(backend, name, axis):
    call = OpmOuter(9, 5, 32, 32).call()
    call.operands[name][:, 0] *= np.float16(2048)
    call.operands[name][:, 1] /= np.float16(256)
    call.operands[name][:, 2] = 0
    out, (expected,) = assert_right(backend, call), call.expected()
    for index in (1, 2, 3):
        assert_close([out.take(index, axis)], [expected.take(index, axis)])


def test_a_variance_beyond_float32_shows(backend):
    call = TrimulEpilogue(9, 128, 128, 32).call()
    call.operands["x_cm"][:, 4] *= np.float32(1e19 / np.abs(call.operands["x_cm"][:, 4]).max())
    (out,) = backend.run(call)
    assert np.isnan(out).all(axis=1).tolist() == [row == 4 for row in range(9)]
