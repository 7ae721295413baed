"""Property-based tests: any shape is right, and what should not matter does not."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kernel_testing import assert_close, assert_right, assert_same_bits, run
from legacy_kernels.check.problems import HEAD_DIMS, Attention, GatedDualProj, LayerNorm

attentions = st.builds(
    Attention,
    batch=st.integers(1, 5),
    heads=st.integers(1, 3),
    queries=st.integers(1, 140),
    keys=st.integers(1, 140),
    head_dim=st.sampled_from(HEAD_DIMS),
    masked=st.booleans(),
    spread=st.sampled_from([0.1, 1, 4, 20]),
)
layer_norms = st.builds(
    LayerNorm, st.integers(1, 70), st.integers(1, 3000), st.sampled_from([0, -30, 2000])
)
projections = st.builds(
    GatedDualProj, st.integers(1, 300), st.integers(0, 100), st.integers(1, 200), st.booleans()
)


@given(problem=attentions)
def test_attention_is_right(backend, problem):
    assert_right(backend, problem.call())


@given(problem=layer_norms)
def test_layer_norm_is_right(backend, problem):
    assert_right(backend, problem.call())


@given(problem=projections)
def test_gated_projection_is_right(backend, problem):
    assert_right(backend, problem.call())


@given(problem=attentions, scale=st.floats(-2, 2, width=32), live_share=st.floats(0, 1))
def test_attention_takes_any_scale_and_mask(backend, problem, scale, live_share):
    call = problem.call()
    call.attributes["scale"] = np.float32(scale / max(problem.spread, 1))
    kmask = call.operands["kmask"]
    random = np.random.default_rng(0)
    kmask[:] = (random.random(kmask.shape) < live_share) * random.integers(1, 256, kmask.shape)
    assert_right(backend, call)


@given(problem=attentions, garbage=st.sampled_from([np.nan, np.inf, -60000, 60000]))
def test_masked_keys_may_hold_anything(backend, problem, garbage):
    call = problem.call()
    call.operands["kmask"][:, 1::3] = 0
    expected = call.expected()
    call.operands["k"][:, :, 1::3] = garbage
    call.operands["bias"][:, :, 1::3] = garbage
    assert_close(run(backend, call), expected)


@given(problem=layer_norms | projections)
def test_a_row_does_not_depend_on_the_others(backend, problem):
    call = problem.call()
    (before,) = run(backend, call)
    call.operands["x"][1::2] = np.nan
    (after,) = run(backend, call)
    assert_same_bits(after[::2].copy(), before[::2].copy())
