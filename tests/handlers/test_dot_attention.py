"""The two handlers behind `ops.attention`: causal masks, grouped heads and each kind of bias."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

from kernel_testing import (
    assert_same_bits,
    checked_results,
    products,
    run,
    traffic,
)
from legacy_kernels.check import reference
from legacy_kernels.check.problems import (
    HEAD_DIMS,
    DotAttention,
    DotAttentionBackward,
    RefinedAttention,
    RefinedAttentionBackward,
)

BOTH = pytest.mark.parametrize("kind", [DotAttention, DotAttentionBackward], ids=["fwd", "bwd"])
BIASES = ("", "shared", "head", "batch", "both")

EDGES = [
    *(DotAttention(2, 2, 35, 72, head_dim, 1, causal=True, spread=3) for head_dim in HEAD_DIMS),
    *(DotAttention(3, 1, 70, 43, d, bias="both", masked=True, causal=True) for d in HEAD_DIMS),
    # These run the kernels of `attention`, with other strides.
    *(DotAttention(3, 2, 19, 43, head_dim, bias="head", masked=True) for head_dim in (8, 48, 128)),
    *(
        DotAttention(3, 4, 19, keys, 16, groups, bias, masked=True, causal=causal)
        for bias in BIASES
        for keys, groups, causal in [(40, 4, False), (43, 2, True), (5, 4, False)]
    ),
    DotAttention(3, 2, 19, 40, 32, bias="head"),
    *(DotAttention(2, 6, 33, 33, 8, groups, masked=True) for groups in (1, 2, 3)),
    *(
        DotAttention(1, 1, n, n, 16, causal=True, spread=3)
        for n in (31, 32, 33, 64, 65, 128, 129, 261)
    ),
    *(
        DotAttention(1, 1, queries, keys, 16, causal=True)
        for queries, keys in [(1, 1), (40, 1), *itertools.permutations((5, 40, 150), 2)]
    ),
    DotAttention(1, 2, 150, 40, 32, bias="head"),
    DotAttention(2, 4, 1, 200, 64, 2, masked=True),
]


def with_forward_redone(call):
    """Brings a backward call's out and lse up to date with operands that were edited."""
    if "lse" in call.operands:
        *inputs, out, _, lse = call.operands.values()
        out[:], lse[:] = reference.dot_product_attention(*inputs, **call.attributes)
    return call


@BOTH
@pytest.mark.parametrize("problem", EDGES, ids=DotAttention.label)
def test_edges(backend, kind, problem):
    checked_results(backend, kind(*dataclasses.astuple(problem)).call())


@BOTH
@pytest.mark.parametrize(("queries", "keys"), [(140, 140), (40, 140), (140, 70)])
def test_causal_with_left_padding(backend, kind, queries, keys):
    """The queries within the padding see nothing, and average even the values after them."""
    padding = np.array([0, 1, 32, 65, keys - 1, keys])
    call = kind(len(padding), 2, queries, keys, 16, 1, "shared", masked=True, causal=True).call()
    call.operands["kmask"][:] = np.arange(keys) >= padding[:, None]
    first = checked_results(backend, with_forward_redone(call))[0]
    for row, blind in enumerate(padding[:-1]):
        mean = call.operands["v"][row].mean(axis=0, dtype=float)
        expected = np.broadcast_to(mean if kind is DotAttention else 0, first[row, :blind].shape)
        np.testing.assert_allclose(first[row, :blind], expected, rtol=1e-3, atol=1e-5)


@BOTH
def test_hidden_keys_and_bias_may_hold_anything(backend, kind):
    call = kind(2, 2, 43, 43, 16, 1, "both", masked=True, causal=True).call()
    expected = call.expected()
    _, k, _, bias, kmask = list(call.operands.values())[:5]
    k[kmask == 0] = np.nan
    visible = (kmask[:, None, None] != 0) & np.tri(43, dtype=bool)
    bias[~np.broadcast_to(visible, bias.shape)] = np.nan
    checked_results(backend, call, expected)


@BOTH
def test_a_triangle_of_infinite_bias_is_a_causal_mask(backend, kind):
    call = kind(2, 2, 70, 70, 16, bias="shared").call()
    call.operands["bias"][0, 0] = np.where(np.tri(70), 0, -np.inf)
    checked_results(backend, with_forward_redone(call))


@pytest.mark.parametrize("kind", [RefinedAttention, RefinedAttentionBackward], ids=["fwd", "bwd"])
@pytest.mark.parametrize("head_dim", HEAD_DIMS)
def test_the_remainder(backend, kind, head_dim):
    call = kind(3, 1, 35, 72, head_dim, bias="head", masked=True, spread=3).call()
    if backend.gpu:
        checked_results(backend, call)
    else:
        assert traffic(backend, call).shared_bank_conflicts == 0


def test_the_remainder_changes_only_the_last_bit_of_out_and_is_needed(backend):
    call = RefinedAttention(1, 2, 130, 140, 32, causal=True, spread=3).call()
    *others, remainder = checked_results(backend, call)
    assert not call.measure([*others, np.zeros_like(remainder)]).passed
    del call.results[2]
    out, lse = run(backend, call)
    np.testing.assert_array_max_ulp(out, others[0], 1, np.float16)
    assert_same_bits(lse, others[1])


def test_without_the_remainder_a_saturated_softmax_leaves_the_rounding_of_out(backend):
    """The true dq and dk are then almost zero, so they are held to dv's size."""
    call = DotAttentionBackward(1, 1, 2, 150, 16, causal=True, spread=3).call()
    *expected, _ = call.expected()
    size = np.abs(expected[2]).max()
    assert np.abs(expected[0]).max() < size / 100
    for result, answer in zip(run(backend, call), expected, strict=False):
        np.testing.assert_allclose(result, answer, rtol=0, atol=size * 2**-10)


@BOTH
def test_a_large_group(backend, kind):
    checked_results(backend, kind(1, 64, 9, 12, 8, groups=1).call())


@BOTH
@pytest.mark.parametrize("bias", ["head", "both"])
def test_the_last_result_is_optional(backend, kind, bias):
    call = kind(2, 2, 19, 43, 16, bias=bias, masked=True).call()
    whole = checked_results(backend, call)
    call.results[-1] = jax.ShapeDtypeStruct((1,), np.float32)
    for without, with_it in zip(run(backend, call)[:-1], whole, strict=False):
        assert_same_bits(without, with_it)


def test_out_may_replace_the_query(backend):
    call = DotAttention(2, 4, 130, 43, 32, groups=2, causal=True).call()
    checked_results(backend, dataclasses.replace(call, aliases={0: 0}))


def test_backward_takes_the_kernels_own_out_and_lse(backend):
    call = DotAttentionBackward(3, 2, 70, 70, 32, 1, "batch", masked=True, causal=True).call()
    forward = DotAttention(3, 2, 70, 70, 32, causal=True).call()
    forward.operands = {name: call.operands[name] for name in forward.operands}
    call.operands["out"], call.operands["lse"] = run(backend, forward)
    checked_results(backend, call)


@BOTH
def test_a_causal_mask_skips_products(emulated, kind):
    causal, whole = (
        products(emulated, kind(1, 1, 384, 384, 16, causal=each).call()) for each in (True, False)
    )
    # The share on and below the diagonal: forward of tiles of 32, and backward of blocks of 128.
    most = 78 / 144 if kind is DotAttention else 6 / 9
    assert 0.5 < causal / whole <= most


@BOTH
@pytest.mark.parametrize("head_dim", HEAD_DIMS)
def test_no_bank_conflicts(emulated, kind, head_dim):
    call = kind(1, 2, 33, 43, head_dim, 1, "both", masked=True, causal=True).call()
    assert traffic(emulated, call).shared_bank_conflicts == 0


def test_an_absent_bias_and_mask_cost_no_loads(emulated):
    call = DotAttention(1, 2, 128, 128, 32).call()
    counted = traffic(emulated, call)
    assert counted.global_load_bytes == sum(call.operands[name].nbytes for name in "qkv")
    assert counted.global_store_bytes == 2 * 128 * (32 * 2 + 4)


@BOTH
def test_an_empty_batch_takes_no_launch(kind):
    assert kind(0, 2, 9, 9, 16).call().plans(75) == []


@pytest.mark.parametrize(("batch", "queries"), [(0, 9), (2, 0)])
def test_gradients_that_no_query_adds_to_are_zeros(backend, batch, queries):
    call = DotAttentionBackward(batch, 2, queries, 9, 16, 1, "shared", causal=True).call()
    assert not any(result.any() for result in backend.run(call))


def test_the_reference_is_jaxs_attention_and_its_gradients():
    call = DotAttentionBackward(3, 4, 7, 9, 8, 2, "batch", masked=True, causal=True).call()
    *inputs, kmask, out, dout, _ = (np.float32(each) for each in call.operands.values())

    def attend(*inputs):
        return jax.nn.dot_product_attention(*inputs, kmask[:, None, None] != 0, is_causal=True)

    with jax.default_matmul_precision("highest"):
        answer, backward = jax.vjp(jax.jit(attend), *inputs)
        gradients = backward(dout)
    np.testing.assert_allclose(out, answer, rtol=1e-3, atol=1e-5)  # rounded to float16
    for ours, theirs in zip(call.expected(), gradients, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
