"""Attention backward: its edges, its range, its refusals and what it moves."""

import dataclasses

import jax
import numpy as np
import pytest

from kernel_testing import (
    assert_close,
    assert_refused,
    assert_right,
    assert_same_bits,
    checked_results,
    label,
    products,
    run,
    traffic,
)
from legacy_kernels import emulator
from legacy_kernels.check import reference
from legacy_kernels.check.problems import HEAD_DIMS, AttentionBackward


def redo_forward(call):
    """Brings out and lse up to date with operands that were edited."""
    q, k, v, bias, kmask, out, _, lse = call.operands.values()
    scale = float(call.attributes["scale"])
    out[:], lse[:] = reference.attention(q, k, v, bias, kmask, scale=scale)


@pytest.mark.parametrize(
    "problem",
    [
        *(
            AttentionBackward(3, 1, 43, keys, head_dim, masked=True)
            for head_dim in HEAD_DIMS
            for keys in (40, 45)
        ),
        *(AttentionBackward(1, 1, 131, 133, head_dim) for head_dim in (48, 64, 96, 128)),
        AttentionBackward(5, 2, 129, 136, 8, masked=True),
        AttentionBackward(2, 2, 137, 129, 32, spread=3),
        AttentionBackward(9, 4, 1, 4, 16, masked=True),
        AttentionBackward(1, 1, 33, 2, 32),
    ],
    ids=label,
)
def test_gradients(backend, problem):
    assert_right(backend, problem.call())


@pytest.mark.parametrize("head_dim", [8, 24, 128])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (150, 1), (35, 43)])
def test_a_single_live_key_gets_all_of_dout(backend, queries, keys, head_dim):
    call = AttentionBackward(2, 2, queries, keys, head_dim).call()
    call.operands["kmask"][:] = np.arange(keys) == keys // 2
    redo_forward(call)
    dq, dk, dv, dbias = backend.run(call)
    assert not (dq.any() or dk.any() or dbias.any())
    assert not np.delete(dv, keys // 2, axis=2).any()
    assert_close([dv[:, :, keys // 2]], [call.operands["dout"].sum(axis=2, dtype=np.float64)])


@pytest.mark.parametrize("keyless", [0, 1])
@pytest.mark.parametrize("keys", [40, 43])
def test_a_row_without_keys_averages_dout_and_trusts_nothing_else(backend, keys, keyless):
    call = AttentionBackward(2, 2, 35, keys, 32).call()
    call.operands["kmask"][keyless] = 0
    expected = call.expected()
    for name in ("q", "k", "v", "out", "lse"):
        call.operands[name][keyless] = np.nan
    results = dq, dk, dv, _ = run(backend, call)
    assert_close(results, expected, call.kinds)
    assert not (dq[keyless].any() or dk[keyless].any())
    mean = call.operands["dout"][keyless].sum(axis=1, keepdims=True, dtype=np.float64) / keys
    assert_close([dv[keyless]], [np.broadcast_to(mean, dv[keyless].shape)])


@pytest.mark.parametrize("head_dim", [8, 32, 96])
@pytest.mark.parametrize("keys", [72, 75])
def test_masked_keys_may_hold_nan(backend, keys, head_dim):
    call = AttentionBackward(2, 1, 35, keys, head_dim).call()
    _, k, v, bias, kmask, *_ = call.operands.values()
    dead = (np.arange(keys) < 35) | (np.arange(keys) % 5 == 0)
    kmask[:, dead] = 0
    redo_forward(call)
    clean = checked_results(backend, call)
    k[:, :, dead] = v[:, :, dead] = bias[:, :, dead] = np.nan
    results = _, dk, dv, dbias = run(backend, call)
    for result, expected in zip(results[:3], clean[:3], strict=True):
        assert_same_bits(result, expected)
    np.testing.assert_allclose(dbias, clean[3], rtol=1e-5, atol=1e-6)
    assert not (dk[:, :, dead].any() or dv[:, :, dead].any() or dbias[:, :, dead].any())


@pytest.mark.parametrize("live_bias", [-20000, 20000])
def test_masked_keys_have_no_weight_whatever_the_live_logits(backend, live_bias):
    call = AttentionBackward(1, 1, 20, 24, 32).call()
    call.operands["kmask"][:, ::2] = 0
    call.operands["bias"][:, :, 1::2] = live_bias
    redo_forward(call)
    _, dk, dv, _ = checked_results(backend, call)
    assert not (dk[:, :, ::2].any() or dv[:, :, ::2].any())


@pytest.mark.parametrize("head_dim", [8, 32, 128])
def test_batch_rows_of_different_lengths(backend, head_dim):
    call = AttentionBackward(6, 1, 70, 150, head_dim).call()
    call.operands["kmask"][:] = np.arange(150) < np.array([[2], [129], [1], [17], [150], [0]])
    redo_forward(call)
    assert_right(backend, call)


@pytest.mark.parametrize("head_dim", [8, 32])
def test_tiny_weights_reach_dv(backend, head_dim):
    call = AttentionBackward(1, 1, 40, 72, head_dim).call()
    call.operands["bias"][:, :, 36:] -= 14
    call.operands["dout"] *= np.float16(1000)
    redo_forward(call)
    dv, expected = checked_results(backend, call)[2], call.expected()[2]
    assert_close([dv[:, :, 36:]], [expected[:, :, 36:]], call.kinds)


def test_infinite_bias(backend):
    call = AttentionBackward(1, 1, 20, 67, 16).call()
    call.operands["bias"][:, :, :64] = -np.inf
    redo_forward(call)
    assert not checked_results(backend, call)[3][:, :, :64].any()


def test_a_nan_stays_in_its_head_and_its_row_of_dq(backend):
    call = AttentionBackward(2, 2, 20, 24, 32).call()
    call.operands["dout"][1, 0, 7, 3] = np.nan
    for result, expected in zip(run(backend, call), call.expected(), strict=True):
        np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
        assert_close([np.nan_to_num(result)], [np.nan_to_num(expected)], call.kinds)


@pytest.mark.parametrize(
    ("dout_size", "value_size"), [(1e-3, 1), (1e-6, 1), (1, 1e-4), (1e4, 1), (1e3, 1e3)]
)
def test_accuracy_does_not_depend_on_the_size_of_dout_or_v(backend, dout_size, value_size):
    call = AttentionBackward(1, 1, 40, 520, 32).call()
    q, k, v, _, _, _, dout, _ = call.operands.values()
    # q and k make up for the others, so that dq and dk are normal fp16 numbers. dS is not.
    size = dout_size * value_size
    factor = np.clip(1 / size, 1e-3, 1e3)
    for operand, by in ((q, factor), (k, factor), (v, value_size), (dout, dout_size)):
        operand[:] = operand.astype(np.float64) * by
    if factor > 1:
        q[..., :16] = k[..., 16:] = 0
    redo_forward(call)
    assert_right(backend, call)


def test_each_batch_row_has_its_own_range(backend):
    call = AttentionBackward(2, 1, 40, 72, 32).call()
    call.operands["dout"][0] *= np.float16(5e3)
    call.operands["dout"][1] *= np.float16(1e-3)
    results, expected = checked_results(backend, call)[:3], call.expected()[:3]
    assert_close([each[1] for each in results], [each[1] for each in expected], call.kinds)


def test_the_largest_ds_fits(backend):
    call = AttentionBackward(1, 1, 1, 2, 32).call()
    q, k, v, bias, _, _, dout, _ = call.operands.values()
    q *= np.float16(1e-3)
    k *= np.float16(1e-3)
    bias[:], dout[:], v[:, :, 0], v[:, :, 1] = 0, 255, 255, -255
    redo_forward(call)
    assert_right(backend, call)


@pytest.mark.parametrize("scale", [0, -0.3])
def test_any_scale(backend, scale):
    call = AttentionBackward(2, 1, 20, 24, 16).call()
    call.attributes["scale"] = np.float32(scale)
    redo_forward(call)
    assert_right(backend, call)


def test_dirty_results_do_not_show_and_all_but_dbias_repeat(backend):
    # The emulator fills results with NaN. A card's allocator gives the second call the first's.
    call = AttentionBackward(5, 1, 35, 43, 32).call()
    first, second = (checked_results(backend, call) for _ in range(2))
    for again, result in zip(second[:3], first[:3], strict=True):
        assert_same_bits(again, result)


@pytest.mark.parametrize("dbias_shape", [(1,), (3, 67, 43)])
def test_dbias_is_optional(backend, dbias_shape):
    call = AttentionBackward(2, 3, 67, 43, 16).call()
    wanted = run(backend, call)
    call.attributes["want_dbias"] = False
    call.results[3] = jax.ShapeDtypeStruct(dbias_shape, np.float32)
    results = run(backend, call)
    for result, expected in zip(results[:3], wanted[:3], strict=True):
        assert_same_bits(result, expected)
    assert dbias_shape == (1,) or not results[3].any()


@pytest.mark.parametrize("empty", ["batch", "heads", "queries"])
def test_sums_over_nothing_are_zero(backend, empty):
    call = dataclasses.replace(AttentionBackward(2, 2, 5, 7, 24), **{empty: 0}).call()
    assert not any(result.any() for result in backend.run(call))


def test_lengths_whose_bias_outgrows_l2(emulated):
    # Five tiles of queries, in bands of three and two on a V100 and of two, two and one on a T4.
    assert_right(emulated, AttentionBackward(5, 1, 520, 1400, 8).call())


@pytest.mark.parametrize("name", ["k", "v", "bias", "kmask", "out", "dout", "lse"])
def test_a_short_operand_is_refused(backend, name):
    call = AttentionBackward(2, 2, 5, 7, 16).call()
    short = call.operands[name] = call.operands[name][:1]
    expected = [2, *short.shape[1:]]
    message = f"{name} has shape {list(short.shape)}, expected {expected}"
    assert_refused(backend, call, message, at_start=True)


@pytest.mark.parametrize(("index", "name"), list(enumerate(["dq", "dk", "dv", "dbias"])))
def test_a_placeholder_for_a_wanted_result_is_refused(backend, index, name):
    call = AttentionBackward(2, 2, 5, 7, 16).call()
    wanted = call.results[index]
    call.results[index] = jax.ShapeDtypeStruct((1,), wanted.dtype)
    message = f"{name} has shape [1], expected {list(wanted.shape)}"
    assert_refused(backend, call, message, at_start=True)


@pytest.mark.parametrize("name", ["scale", "want_dbias"])
def test_a_missing_attribute_is_refused(backend, name):
    call = AttentionBackward(1, 1, 5, 7, 16).call()
    del call.attributes[name]
    assert_refused(backend, call, f"attribute {name} is missing", at_start=True)


def test_no_keys_are_refused(backend):
    call = AttentionBackward(1, 1, 5, 7, 16).call()
    for name in ("k", "v", "bias"):
        call.operands[name] = call.operands[name][:, :, :0]
    call.operands["kmask"] = call.operands["kmask"][:, :0]
    for index, name in enumerate(("k", "v", "bias"), start=1):
        call.results[index] = call.results[index].update(shape=call.operands[name].shape)
    assert_refused(backend, call, "k has shape [1, 1, 0, 16], expected at least one key")


@pytest.mark.parametrize("head_dim", HEAD_DIMS)
@pytest.mark.parametrize("keys", [40, 43])
def test_no_bank_conflicts(emulated, keys, head_dim):
    counted = traffic(emulated, AttentionBackward(3, 1, 33, keys, head_dim, masked=True).call())
    assert counted.shared_wavefronts > 0
    assert counted.shared_bank_conflicts == 0


@pytest.mark.parametrize(("head_dim", "sharing_rows"), [(8, 4), (16, 2), (24, 2), (32, 2)])
def test_batch_rows_share_each_atomic_and_atomics_fill_sectors(emulated, head_dim, sharing_rows):
    call = AttentionBackward(4, 1, 64, 64, head_dim).call()
    wanted = traffic(emulated, call)
    call.attributes["want_dbias"] = False
    unwanted = traffic(emulated, call)
    atomic_bytes = wanted.global_store_bytes - unwanted.global_store_bytes
    assert atomic_bytes == 4 * 64 * 64 * 4 // sharing_rows
    assert 32 * (wanted.global_store_sectors - unwanted.global_store_sectors) == atomic_bytes


@pytest.mark.parametrize(("length", "most_bytes"), [(384, 9.5), (261, 17.5)])
def test_sector_bytes_per_score(emulated, length, most_bytes):
    counted = traffic(emulated, AttentionBackward(2, 1, length, length, 32).call())
    sectors = counted.global_load_sectors + counted.global_store_sectors
    zeroed_bytes = 4 * length**2
    assert (32 * sectors - zeroed_bytes) / (2 * length**2) <= most_bytes


def test_padding_costs_no_products(emulated):
    padded = AttentionBackward(4, 1, 64, 300, 32).call()
    padded.operands["kmask"][:, 96:] = padded.operands["kmask"][2:] = 0
    redo_forward(padded)
    unpadded = AttentionBackward(2, 1, 64, 96, 32).call()
    assert products(emulated, padded) == products(emulated, unpadded)


def test_a_length_of_one_is_one_launch(emulated):
    with emulator.counting() as counted:
        emulated.run(AttentionBackward(3, 2, 1, 1, 32).call())
    assert counted.launches == {"attention_bwd_prepare": 1}


@pytest.mark.parametrize("level", [-10_000, 10_000])
def test_the_largest_logits_that_the_lse_can_hold(backend, level):
    call = AttentionBackward(2, 1, 33, 40, 32).call()
    call.operands["bias"][:] = level
    redo_forward(call)
    assert_right(backend, call)
