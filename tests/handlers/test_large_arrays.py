"""Arrays past 2^31 elements, of which the emulator runs the last blocks.

The inputs are zeros that were never written, so they take no memory.
"""

import dataclasses

import jax
import numpy as np
import pytest

from kernel_testing import PAST_INT32, assert_close, corner, label, zeros_around
from legacy_kernels import emulator
from legacy_kernels.check import reference
from legacy_kernels.check.problems import (
    Attention,
    AttentionBackward,
    ColumnSummary,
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
    ProjectedTransition,
    Transition,
    TrimulEpilogue,
    TrimulUpdate,
)


def ending_in(tail, rows):
    return zeros_around(tail, (rows, *tail.shape[1:]))


def skip_on_a_small_card(backend):
    if backend.gpu and backend.gpu.memory_stats()["bytes_limit"] < 24 * 2**30:
        pytest.skip("needs a card with 32 GB")


def grown(call, names, rows):
    operands = {**call.operands, **{name: ending_in(call.operands[name], rows) for name in names}}
    results = [jax.ShapeDtypeStruct((rows, *each.shape[1:]), each.dtype) for each in call.results]
    return dataclasses.replace(call, operands=operands, results=results)


@pytest.mark.parametrize(
    ("problem", "batched"),
    [
        (Attention(2, 1, 33, 33, 32), ("q", "k", "v", "kmask")),
        (Attention(2, 4, 4, 4, 128), ("q", "k", "v", "kmask")),
        (LayerNorm(2, 256), ("x",)),
        (LayerNorm(2, 261), ("x",)),
        (GatedDualProj(2, 128, 128), ("x", "mask")),
        (GatedDualProj(2, 67, 67), ("x", "mask")),
    ],
    ids=["attention", "short", "norm", "odd norm", "projection", "odd projection"],
)
def test_last_rows(backend, problem, batched):
    call = problem.call()
    rows = PAST_INT32 // call.operands[batched[0]][0].size
    skip_on_a_small_card(backend)
    with emulator.options(last_blocks=4, multiprocessors=2**30):
        results = backend.run(grown(call, batched, rows))
    assert_close([result[-2:] for result in results], call.expected())


def test_last_rows_of_the_gradients(emulated):
    call = AttentionBackward(2, 1, 33, 33, 32).call()
    huge = grown(call, call.operands.keys() - {"bias"}, PAST_INT32 // (33 * 32))
    huge.results[3] = jax.ShapeDtypeStruct((1,), np.float32)
    huge.attributes["want_dbias"] = False
    with emulator.options(last_blocks=4):
        results = emulated.run(huge)
    assert_close([result[-2:] for result in results[:3]], call.expected()[:3], call.kinds)


def test_last_rows_of_a_huge_bias(emulated):
    call = Attention(1, 1, 2, 8195, 8).call()
    queries = PAST_INT32 // 8195
    operands = {
        **call.operands,
        "q": ending_in(call.operands["q"][0, 0], queries)[None, None],
        "bias": ending_in(call.operands["bias"][0], queries)[None],
    }
    results = [jax.ShapeDtypeStruct((1, 1, queries, 8), np.float16)]
    attributes = {"scale": call.attributes["scale"]}
    huge = dataclasses.replace(call, operands=operands, results=results, attributes=attributes)
    with emulator.options(last_blocks=2):
        (out,) = emulated.run(huge)
    assert_close([out[:, :, -2:]], call.expected()[:1])


@pytest.mark.parametrize("odd", [0, 3], ids=["even", "odd"])
@pytest.mark.parametrize(
    ("problem", "rows"),
    [
        # Enough rows for a channel-major array's last channel to start past 2^31.
        (LnGatedDualProj(3, 64, 128), 33 * 2**20),
        (TrimulEpilogue(3, 64, 64, 64, residual=True, keep=True), 33 * 2**20),
        (LnProjection(3, 64, 64, 32, keep=True), 67 * 2**20),
        (OutputProjection(3, 128, 128, residual=True, keep=True), PAST_INT32 // 128),
        (Transition(3, 64, 128, residual=True, keep=True), PAST_INT32 // 64),
        (OpmUpdate(3, 4, 32, 128, residual=True), PAST_INT32 // 512),
        (OpmOuter(3, 4, 16, 128), PAST_INT32 // 512),
        (LnLinear(3, 256, 288, keep=True), PAST_INT32 // 256),
        (OpmFactors(3, 256, keep=True), PAST_INT32 // 256),
        (GatedOutput(3, 128, residual=True, keep=True), PAST_INT32 // 128),
        (TrimulUpdate(6, 64, residual=True, keep=True), 33 * 2**20),
        (ProjectedTransition(3, 64, 128, keep=True), PAST_INT32 // 64),
        (OpmFinish(3, 4, 32, 16), PAST_INT32 // 4096),
        (ColumnSummary(520, 3), PAST_INT32 // (520 * 64)),
    ],
    ids=lambda each: each if isinstance(each, int) else label(each),
)
def test_last_rows_of_the_fused_ops(backend, problem, rows, odd):
    skip_on_a_small_card(backend)
    call = problem.call()

    few = problem.columns if call.kernel == "column_summary" else problem.rows
    many = rows + odd * (2 if call.kernel == "trimul_update" else 1)

    def lengthened(shape):
        return tuple(many if extent == few else extent for extent in shape)

    operands = {
        name: zeros_around(each, lengthened(each.shape)) for name, each in call.operands.items()
    }
    results = [jax.ShapeDtypeStruct(lengthened(each.shape), each.dtype) for each in call.results]
    # An alias would make XLA copy the residual.
    huge = dataclasses.replace(call, operands=operands, results=results, aliases={})
    with emulator.options(last_blocks=8, multiprocessors=2**28):
        results = backend.run(huge)
    tails = [whole[corner(each.shape)] for whole, each in zip(results, call.results, strict=True)]
    assert_close(tails, call.expected(), call.kinds)


@pytest.mark.parametrize("trim", [False, True], ids=["packed", "trim"])
@pytest.mark.parametrize("column", [False, True], ids=["row", "column"])
def test_last_row_of_packed_attention(backend, column, trim):
    skip_on_a_small_card(backend)
    size = 2049
    call = PackedAttention(1, 4, 1, 32, column=column).call()
    random = np.random.default_rng(0)
    sequence = random.normal(size=(size, 4, 4, 32)).astype(np.float16)
    bias = random.normal(size=(4, 1, size)).astype(np.float16)
    kmask = np.ones((size, size), np.uint8)
    call.operands.update(
        p=zeros_around(np.expand_dims(sequence, int(column)), (size, size, 4, 4, 32)),
        bias=zeros_around(bias, (4, size, size)),
        kmask=kmask,
    )
    call.results = [jax.ShapeDtypeStruct((size, size, 4, 32), np.float16)]
    if trim:
        call.kernel = "attention_packed_trim"
        call.operands["lims"] = np.full(size + 1, size, np.int32)
    with emulator.options(last_blocks=1):
        (out,) = backend.run(call)

    q, k, v, gate = sequence.transpose(1, 2, 0, 3)[:, None].astype(np.float64)
    attended, _ = reference.attention(q[:, :, -1:], k, v, bias, kmask[-1:], scale=32**-0.5)
    gated = attended[0, -1, -1] / (1 + np.exp(-gate[0, -1, -1] - call.operands["gate_bias"][-1]))
    assert_close([out[-1, -1, -1]], [gated])
