"""The references against each other and against differentiation, and the limits they impose."""

import dataclasses

import numpy as np
import pytest

from legacy_kernels.check import problems, reference
from legacy_kernels.ffi.accuracy import Kind, measure


@pytest.mark.parametrize("index", range(4), ids=["dq", "dk", "dv", "dbias"])
def test_backward_is_the_derivative_of_forward(index):
    call = problems.AttentionBackward(3, 2, 5, 7, 8, masked=True).call()
    *inputs, kmask, _, dout, _ = (each.astype(np.float64) for each in call.operands.values())
    out, lse = reference.attention(*inputs, kmask, scale=0.3)
    gradients = reference.attention_backward(*inputs, kmask, out, dout, lse, scale=0.3)
    direction = np.random.default_rng(0).normal(size=inputs[index].shape)

    def loss(step):
        moved = [each + step * direction if i == index else each for i, each in enumerate(inputs)]
        return (reference.attention(*moved, kmask, scale=0.3)[0] * dout).sum()

    slope = (loss(1e-5) - loss(-1e-5)) / 2e-5
    assert (gradients[index] * direction).sum() == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("column", [False, True])
def test_trimming_changes_no_live_query(column):
    call = problems.TrimmedAttention(4, 2, 70, 8, live=40, column=column).call()
    operands = {name: np.nan_to_num(each) for name, each in call.operands.items()}
    lims = operands.pop("lims")
    (whole,) = dataclasses.replace(call, kernel="attention_packed", operands=operands).expected()
    live = (lims[:-1, None] > 0) & (np.arange(70) < 40)
    whole[~(live.T if column else live)] = 0
    np.testing.assert_allclose(call.expected()[0], whole, atol=1e-12)


def test_opm_outer_is_the_projected_outer_product():
    call = problems.OpmOuter(3, 5, 8, 16).call()
    left, right, weights = (each.astype(np.float64) for each in call.operands.values())
    outer = np.einsum("abc,ade->bdce", left, right).reshape(3, 5, -1)
    np.testing.assert_allclose(call.expected()[0], outer @ weights.T, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "error", "passes"),
    [(Kind.VALUE, 3e-3, False), (Kind.GRADIENT, 3e-3, True), (Kind.GRADIENT, 5e-3, False)],
)
def test_the_worst_result_decides(kind, error, passes):
    answer = np.linspace(-1, 1, 100)
    accuracy = measure([answer, answer * (1 + error), answer], [answer] * 3, [kind] * 3)
    assert (accuracy.error, accuracy.passed) == (pytest.approx(error), passes)


def test_placeholders_are_ignored_and_zeros_are_not():
    zeros, unwritten, kinds = np.zeros(9), np.full(1, np.nan), [Kind.VALUE] * 2
    assert measure([unwritten, zeros], [None, zeros], kinds).passed
    assert not measure([unwritten, zeros + 1e-6], [None, zeros], kinds).passed
    assert not measure([zeros, zeros * np.nan], [zeros, zeros], kinds).passed
