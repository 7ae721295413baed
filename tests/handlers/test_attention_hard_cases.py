"""Inputs that break attention kernels. Each runs on the short path too where its size allows."""

import numpy as np
import pytest

from kernel_testing import assert_close, assert_right, flat_attention, run
from legacy_kernels.check.problems import HEAD_DIMS, Attention

SHORT_AND_TILED = pytest.mark.parametrize("keys", [5, 9, 32, 37, 129])


@SHORT_AND_TILED
@pytest.mark.parametrize("head_dim", [8, 32, 128])
def test_fully_masked_row_is_the_mean_of_its_values(backend, keys, head_dim):
    call = Attention(3, 1, 2, keys, head_dim, spread=30).call()
    call.operands["v"][1] = np.arange(1, keys + 1)[:, None]
    call.operands["kmask"][1] = 0
    assert (assert_right(backend, call)[1] == (keys + 1) / 2).all()


@pytest.mark.parametrize("keys", [2, 33, 64, 129, 1025])
@pytest.mark.parametrize("head_dim", [8, 32, 128])
def test_masked_leading_tiles(backend, keys, head_dim):
    call, _, _, v, _, kmask = flat_attention(keys, head_dim=head_dim)
    kmask[:, :-1] = 0
    np.testing.assert_array_equal(assert_right(backend, call)[:, :, 0], v[:, :, -1])


@SHORT_AND_TILED
@pytest.mark.parametrize("level", [-9000, -20000, -65504])
def test_a_masked_key_never_outweighs_a_very_negative_live_one(backend, keys, level):
    call, _, _, v, bias, kmask = flat_attention(keys)
    kmask[:] = np.arange(keys) == keys // 2
    bias[..., keys // 2] = level
    np.testing.assert_array_equal(assert_right(backend, call)[:, :, 0], v[:, :, keys // 2])


@SHORT_AND_TILED
@pytest.mark.parametrize("size", [4, 16, 256, 5000, 65504, -65504])
def test_large_equal_logits_give_the_mean(backend, keys, size):
    call, q, k, *_ = flat_attention(keys)
    q[:] = abs(size)
    k[:] = size
    call.attributes["scale"] = np.float32(1)
    assert_right(backend, call)


@pytest.mark.parametrize("step", [0.125, 2, 200, -2])
def test_logits_that_keep_growing(backend, step):
    call, _, _, _, bias, _ = flat_attention(300, queries=3)
    bias[:, 1] = step * np.arange(300)
    assert_right(backend, call)


@pytest.mark.parametrize("jump", [3.9, 4.05, 4.15, 4.3, 11, 90, 700, 60000])
def test_a_late_peak_around_the_headroom_of_the_weights(backend, jump):
    call, _, _, _, bias, _ = flat_attention(96)
    bias[..., 70] = jump
    assert_right(backend, call)


@pytest.mark.parametrize(("keys", "value"), [(8, 1000), (512, 1000), (5000, -1000), (512, 65504)])
def test_large_sums(backend, keys, value):
    call, _, _, v, *_ = flat_attention(keys)
    v[:] = value
    assert (assert_right(backend, call) == value).all()


@SHORT_AND_TILED
def test_rounded_weights_do_not_carry_the_largest_value_to_infinity(backend, keys):
    call = Attention(2, 2, 128, keys, 8, spread=2).call()
    call.operands["v"][:] = 65504
    assert_right(backend, call)


@pytest.mark.parametrize("weight", [1e-4, 1e-5, 1e-6, 1e-7])
@pytest.mark.parametrize("peak", [0, 4095])
def test_many_tiny_weights_count(backend, weight, peak):
    call, _, _, v, bias, _ = flat_attention(4096, head_dim=8)
    bias[:] = np.log(weight)
    bias[..., peak] = 0
    v[:] = 1
    v[:, :, peak] = 0
    assert_right(backend, call)


@pytest.mark.parametrize("keys", [2, 33, 65, 72])
def test_infinite_bias_on_all_but_the_last_key(backend, keys):
    call, _, _, v, bias, _ = flat_attention(keys, queries=2)
    bias[:, 0, :-1] = -np.inf
    np.testing.assert_array_equal(assert_right(backend, call)[:, :, 0], v[:, :, -1])


@SHORT_AND_TILED
@pytest.mark.parametrize(
    ("operand", "place", "value", "spoiled"),
    [
        ("q", np.s_[1, 0, 3, 2], np.nan, np.s_[1, 0, 3]),
        ("k", np.s_[1, 0, 4, 2], np.nan, np.s_[1, 0]),
        ("v", np.s_[1, 0, 4, 2], np.nan, np.s_[1, 0, :, 2]),
        ("bias", np.s_[0, 3, 0], np.nan, np.s_[:, 0, 3]),
        ("bias", np.s_[1, 0, -1], np.inf, np.s_[:, 1, 0]),
        ("bias", np.s_[0, 3], -np.inf, np.s_[:, 0, 3]),
    ],
)
def test_nan_goes_only_where_the_maths_takes_it(backend, keys, operand, place, value, spoiled):
    call = Attention(3, 2, 35, keys, 16).call()
    expected = call.expected()[0]
    call.operands[operand][place] = value
    out = run(backend, call)[0]
    is_nan = np.zeros(out.shape, bool)
    is_nan[spoiled] = True
    np.testing.assert_array_equal(np.isnan(out), is_nan)
    assert_close([out[~is_nan]], [expected[~is_nan]])


@pytest.mark.parametrize("keys", [5, 75])
@pytest.mark.parametrize("scale", [0, -0.0, 1e-38, 1e-29, 1e-6, -0.25, 3, 1e20])
def test_unusual_scales(backend, keys, scale):
    call = Attention(2, 1, 35, keys, 16, masked=True).call()
    call.attributes["scale"] = np.float32(scale)
    call.operands["bias"][:, 0, 0] = 60000
    (out, _), expected = run(backend, call), call.expected()
    assert_close([out], expected[:1])


@pytest.mark.parametrize("head_dim", HEAD_DIMS)
@pytest.mark.parametrize("blocks", [(64, 32), (64, 64), (0, -1)])
def test_block_sizes_are_only_hints(backend, head_dim, blocks):
    call = Attention(1, 1, 9, 33, head_dim).call()
    call.attributes["block_q"], call.attributes["block_k"] = np.int64(blocks)
    assert_right(backend, call)


def test_batch_beyond_the_limit_of_grid_y(backend):
    assert_right(backend, Attention(65536, 4, 1, 4, 16).call())


@pytest.mark.parametrize("head_dim", [32, 128])
@pytest.mark.parametrize("level", [-2000, 2000])
def test_products_keep_their_accuracy_on_top_of_a_large_bias(backend, head_dim, level):
    call = Attention(2, 1, 33, 64, head_dim).call()
    call.operands["bias"][:] = level
    assert_right(backend, call)


def test_a_long_mean_does_not_drift(backend):
    call, _, _, v, _, _ = flat_attention(50_000, head_dim=8)
    v += 3
    assert_right(backend, call)
