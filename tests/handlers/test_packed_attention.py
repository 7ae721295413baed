"""What packing, gating and trimming add to attention."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_testing import assert_close, assert_right, assert_same_bits, products, run
from legacy_kernels.check.problems import HEAD_DIMS, Attention, PackedAttention, TrimmedAttention

BOTH_FORMS = pytest.mark.parametrize("column", [False, True], ids=["row", "column"])
BOTH_KERNELS = pytest.mark.parametrize("length", [5, 43], ids=["short", "tiled"])

SHAPES = {
    "batch": st.integers(1, 6),
    "heads": st.integers(1, 2),
    "length": st.integers(1, 9) | st.integers(1, 140),
    "head_dim": st.sampled_from(HEAD_DIMS),
    "gated": st.booleans(),
    "column": st.booleans(),
}


def by_row(call, array):
    return array.swapaxes(0, 1) if call.attributes["column"] else array


def untrimmed(call):
    operands = {name: np.nan_to_num(each) for name, each in call.operands.items() if name != "lims"}
    return dataclasses.replace(call, kernel="attention_packed", operands=operands)


@settings(max_examples=12)
@given(problem=st.builds(PackedAttention, **SHAPES, masked=st.booleans()))
def test_any_packed_shape_is_right(backend, problem):
    assert_right(backend, problem.call())


@given(shape=st.fixed_dictionaries(SHAPES), share=st.floats(0, 1))
def test_any_trimmed_shape_is_right(backend, shape, share):
    assert_right(backend, TrimmedAttention(**shape, live=round(share * shape["length"])).call())


@BOTH_FORMS
@BOTH_KERNELS
def test_without_a_gate_it_has_plain_attentions_bits(backend, length, column):
    packed = PackedAttention(3, 2, length, 32, gated=False, column=column, masked=True).call()
    p, bias, kmask, gate_bias = packed.operands.values()
    gate_bias[:] = np.nan
    q, k, v = np.ascontiguousarray(by_row(packed, p).transpose(2, 0, 3, 1, 4))
    plain = Attention(3, 2, length, length, 32).call()
    plain.operands.update(q=q, k=k, v=v, bias=bias, kmask=kmask)
    out = by_row(packed, assert_right(backend, packed)).swapaxes(1, 2)
    assert_same_bits(out.copy(), assert_right(backend, plain))


@BOTH_FORMS
@BOTH_KERNELS
def test_a_row_with_no_key_gives_the_gated_mean(backend, length, column):
    call = PackedAttention(2, 1, length, 16, column=column, masked=True).call()
    p = by_row(call, call.operands["p"])
    p[:, :, 2] = np.arange(1, length + 1)[:, None, None]
    p[:, :, 3] = -call.operands["gate_bias"]
    np.testing.assert_array_equal(by_row(call, assert_right(backend, call))[-1], (length + 1) / 4)


@BOTH_KERNELS
def test_a_gate_whose_sum_passes_fp16(backend, length):
    call = PackedAttention(2, 2, length, 16).call()
    for gate in (call.operands["p"][:, :, 3], call.operands["gate_bias"]):
        gate[..., ::2], gate[..., 1::2] = 60000, -60000
    assert not assert_right(backend, call)[..., 1::2].any()


@BOTH_FORMS
@pytest.mark.parametrize("head_dim", HEAD_DIMS)
def test_unwritten_padding(backend, head_dim, column):
    call = TrimmedAttention(5, 2, 128, head_dim, live=40, column=column).call()
    assert np.isnan(by_row(call, call.operands["p"])[:, 64:]).all()
    out = by_row(call, assert_right(backend, call))
    keyless = call.operands["lims"][:-1] == 0
    assert keyless.any() and not out[keyless].any() and not out[:, 40:].any()


@BOTH_FORMS
@pytest.mark.parametrize(("length", "live"), [(8, 5), (200, 75)])
def test_live_results_have_the_untrimmed_bits(backend, length, live, column):
    call = TrimmedAttention(7, 2, length, 16, live, column=column).call()
    rows = call.operands["lims"][:-1] > 0
    trimmed, whole = (by_row(call, run(backend, each)[0]) for each in (call, untrimmed(call)))
    assert_same_bits(trimmed[rows, :live], whole[rows, :live])


@pytest.mark.parametrize("head_dim", [8, 16])
def test_trimming_skips_padded_queries_keys_and_rows(emulated, head_dim):
    def with_limits(*limits):
        call = PackedAttention(8, 1, 256, head_dim).call()
        lims = np.array([*np.repeat(limits, 4), max(limits)], np.int32)
        call.operands["kmask"][:] = np.arange(256) < lims[:-1, None]
        return dataclasses.replace(
            call, kernel="attention_packed_trim", operands={**call.operands, "lims": lims}
        )

    whole = products(emulated, with_limits(256, 256))
    assert products(emulated, with_limits(128, 128)) == whole / 4
    assert products(emulated, with_limits(256, 64)) == whole * 5 / 8
    assert products(emulated, with_limits(0, 256)) == whole / 2
    assert products(emulated, with_limits(0, 0)) == 0


@BOTH_FORMS
@BOTH_KERNELS
def test_limits_are_clamped(backend, length, column):
    call = TrimmedAttention(6, 2, length, 16, live=length, column=column).call()
    (clamped,) = run(backend, call)
    lims = call.operands["lims"]
    lims[0], lims[2], lims[5], lims[6] = length + 1, -1, -(2**31), 2**31 - 1
    assert_same_bits(run(backend, call)[0], clamped)
    assert_close([clamped], call.expected())
    lims[6] = -1
    assert not run(backend, call)[0].any()


@given(problem=st.builds(PackedAttention, **SHAPES, masked=st.booleans()), data=st.data())
def test_no_limits_reach_outside_a_buffer(emulated, problem, data):
    """The emulator stops at any stray access, and leaves NaN where nothing was written."""
    extremes = st.sampled_from([-(2**31), -1, 2**24, 2**31 - 64, 2**31 - 1])
    limit = extremes | st.integers(0, problem.length + 65)
    lims = data.draw(st.lists(limit, min_size=problem.batch + 1, max_size=problem.batch + 1))
    call = problem.call()
    call.kernel = "attention_packed_trim"
    call.operands["lims"] = np.array(lims, np.int32)
    out = by_row(call, emulated.run(call)[0])
    assert np.isfinite(out).all()
    assert not out[np.array(lims[:-1]) <= 0].any()
    assert not out[:, max(lims[-1], 0) :].any()
