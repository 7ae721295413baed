"""The handlers behind `ops.attention` and `ops.gated_projection` refuse what is not in contract."""

import dataclasses

import numpy as np
import pytest

from kernel_testing import (
    assert_refused,
    changed,
    label,
    refusal,
)
from legacy_kernels.check.problems import (
    DotAttention,
    DotAttentionBackward,
    GatedUnit,
)

FORWARD = DotAttention(2, 6, 5, 9, 16, groups=2, bias="both", masked=True)
BACKWARD = DotAttentionBackward(*dataclasses.astuple(FORWARD))
GATED = GatedUnit(3, 16, 8, bias=True, masked=True)


@pytest.mark.parametrize(
    ("problem", "name", "shape", "expected"),
    [
        (FORWARD, "q", (2, 5, 6, 40), "a head dimension D among 8, 16, 24, 32, 48, 64, 96, 128"),
        (FORWARD, "q", (2, 2**24 + 1, 6, 16), "Sq of at most 16777216"),
        (FORWARD, "k", (2, 2**24 + 1, 2, 16), "Sk of at most 16777216"),
        *((FORWARD, "k", (2, 9, g, 16), "a number of heads G that divides") for g in (0, 4, 12)),
        (FORWARD, "bias", (2, 2, 5, 9), "[2, 6, 5, 9]"),
        (FORWARD, "bias", (1, 1, 1, 9), "[1, 1, 5, 9]"),
        (FORWARD, "kmask", (1, 9), "[2, 9]"),
        (FORWARD, "lse", (2, 5, 6), "[2, 6, 5]"),
        (BACKWARD, "lse", (1,), "[2, 6, 5]"),
        (BACKWARD, "dk", (2, 9, 6, 16), "[2, 9, 2, 16]"),
        (BACKWARD, "dbias", (1, 6, 5, 9), "[2, 6, 5, 9]"),
        (DotAttentionBackward(2, 6, 5, 9, 16), "dbias", (2, 6, 5, 9), "[1]"),
        (GATED, "x", (3, 2**29 + 1), "K of at most 536870912"),
        (GATED, "wg", (16, 2**29 + 1), "N of at most 536870912"),
        (GATED, "mask", (1,), "[3]"),
        (GatedUnit(3, 16, 8), "bp", (8,), "[1], as the placeholder"),
        (GatedUnit(3, 16, 8), "mask", (3,), "[1], as the placeholder"),
    ],
    ids=lambda each: label(each) if hasattr(each, "kernel") else None,
)
def test_wrong_shape(problem, name, shape, expected):
    message = f"{name} has shape {list(shape)}, expected {expected}"
    assert message in refusal(75, changed(problem.call(), name, shape))


def test_no_keys():
    assert "expected at least one key" in refusal(75, DotAttention(1, 1, 1, 0, 16).call())


@pytest.mark.parametrize(
    ("problem", "name", "value", "message"),
    [
        (FORWARD, "scale", np.float32("nan"), "is nan, expected a finite number"),
        (BACKWARD, "scale", np.float32(1e30), "is 1e+30, expected a magnitude of at most 1e20"),
        (GATED, "activation", np.int64(3), "is 3, expected 0 (sigmoid), 1 (swish) or 2 (GELU)"),
        (GATED, "activation", np.int64(-1), "is -1, expected 0 (sigmoid)"),
    ],
)
def test_a_refusal_comes_through_xla_without_a_launch(backend, problem, name, value, message):
    call = problem.call()
    call.attributes[name] = value
    assert_refused(backend, call, f"attribute {name} {message}", at_start=True)
