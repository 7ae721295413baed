"""Rows whose keep is not above 0 are never read, get the pad value, and cost no products."""

import dataclasses

import numpy as np
import pytest

from kernel_testing import (
    assert_close,
    assert_same_bits,
    label,
    mmas,
    products,
    run,
)
from legacy_kernels import emulator
from legacy_kernels.check.problems import (
    GatedOutput,
    LnGatedDualProj,
    LnLinear,
    LnProjection,
    OpmFactors,
    OpmFinish,
    OpmUpdate,
    OutputProjection,
    ProjectedTransition,
    Transition,
    TrimulEpilogue,
    TrimulUpdate,
)

SKIPPING = [
    *(LnGatedDualProj(rows, 64, 128, keep=True) for rows in (264, 261)),
    LnGatedDualProj(261, 256, 64, keep=True),
    *(TrimulEpilogue(rows, 64, 64, 64, rows == 264, keep=True) for rows in (264, 261)),
    TrimulEpilogue(261, 128, 64, 64, residual=True, keep=True),
    TrimulEpilogue(264, 256, 256, 32, keep=True),
    *(LnProjection(rows, 64, 64, 4, keep=True) for rows in (264, 261)),
    LnProjection(261, 128, 0, 8, keep=True),
    *(OutputProjection(261, 64, 64, residual, keep=True) for residual in (False, True)),
    *(Transition(261, 64, 128, residual, keep=True) for residual in (False, True)),
    Transition(261, 256, 64, residual=True, keep=True),
    Transition(5201, 256, 64, keep=True),
    OutputProjection(261, 256, 256, residual=True, keep=True),
    *(kind(261, width, keep=True) for kind in (LnLinear, OpmFactors) for width in (64, 256)),
    *(
        kind(262, width, residual, keep=True)
        for kind in (GatedOutput, TrimulUpdate)
        for width in (64, 128)
        for residual in (False, True)
    ),
    *(ProjectedTransition(261, width, 64, keep=True) for width in (128, 256)),
]
# Their time goes on memory, so they compute dead pairs too and discard them.
MASKING = [OpmUpdate(29, 9, 32, 32, residual, keep=True) for residual in (False, True)] + [
    OpmFinish(29, 9, 2, 32, keep=True)
]
EACH_PROBLEM = pytest.mark.parametrize("problem", SKIPPING + MASKING, ids=label)


def keep_of(call):
    return call.operands["mask" if call.kernel == "ln_gated_dual_proj" else "keep"]


def residual_of(call):
    return next((list(call.operands.values())[index] for index in call.aliases), None)


def by_row(call, results):
    """The results that are not placeholders, with one row for each element of keep."""
    channel_major = ("bias",) if call.kernel == "opm_factors" else ("left", "right", "bias")
    return [
        each.T if name in channel_major else each.reshape(-1, each.shape[-1])
        for name, each in zip(call.result_names, results, strict=True)
        if each.shape != (1,)
    ]


def poison(call, dead):
    """Fills what dead rows own with NaN, except the residual, which is their result."""
    for name, operand in call.operands.items():
        if name in ("x", "heads", "x_cm", "product", "norm") and operand is not residual_of(call):
            rows = {"x_cm": operand.T, "product": operand.T, "norm": operand.reshape(-1)}
            rows.get(name, operand)[dead] = np.nan
        elif name == "outer":
            is_dead = np.zeros(keep_of(call).shape, bool)
            is_dead[dead] = True
            operand.swapaxes(1, 2)[is_dead.reshape(len(operand), -1)] = np.nan


def assert_padded(call, results, dead):
    residual = residual_of(call)
    for rows in by_row(call, results):
        pad = np.zeros_like(rows) if residual is None else residual.reshape(rows.shape)
        np.testing.assert_array_equal(rows[dead], pad[dead])


@EACH_PROBLEM
@pytest.mark.parametrize("aliased", [True, False], ids=["as sent", "no alias"])
def test_dead_rows_may_hold_nan_and_get_the_pad_value(backend, problem, aliased):
    call = problem.call()
    keep = keep_of(call)
    keep[3::11] = np.nan
    keep[5::23] = -0.0
    dead = ~(keep > 0)
    expected = call.expected()
    poison(call, dead)
    results = run(backend, call if aliased else dataclasses.replace(call, aliases={}))
    assert_close(results, expected, call.kinds)
    assert_padded(call, results, dead)


@EACH_PROBLEM
def test_live_rows_have_the_same_bits_without_keep(backend, problem):
    call = problem.call()
    keep = keep_of(call)
    # The smallest positive value counts as live.
    keep[1] = 2.0**-24
    live = keep > 0
    kept = by_row(call, run(backend, call))
    if "has_keep" in call.attributes:
        call.attributes["has_keep"] = False
        call.operands["keep"] = np.zeros(1, np.float16)
    else:
        keep[~live] = 1
    for some, every in zip(kept, by_row(call, run(backend, call)), strict=True):
        assert_same_bits(some[live], every[live])


@EACH_PROBLEM
def test_no_live_row_means_no_products(emulated, problem):
    call = problem.call()
    keep_of(call)[::2], keep_of(call)[1::2] = 0, -1
    poison(call, slice(None))
    with emulator.counting() as counted:
        results = run(emulated, call)
    assert_padded(call, results, slice(None))
    assert problem in MASKING or mmas(counted) == 0


@EACH_PROBLEM
def test_one_live_row_is_found_and_costs_at_most_its_tile(emulated, problem):
    call = problem.call()
    keep = keep_of(call)
    counts = []
    for live in (slice(None), -1):
        keep[:] = 0
        keep[live] = 1
        counts.append(products(emulated, call))
    assert problem in MASKING or 0 < counts[1] <= counts[0] / 2
