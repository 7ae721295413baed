"""The ways in which the handlers may be called."""

import concurrent.futures
import dataclasses

import jax
import numpy as np
import pytest

from kernel_testing import EACH_OP, assert_close, assert_right, assert_same_bits, label, run
from legacy_kernels import emulator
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
    TrimmedAttention,
    TrimulEpilogue,
    TrimulUpdate,
)

pytestmark = pytest.mark.jax_versions

EACH_KERNEL = pytest.mark.parametrize("problem", [*EACH_OP, Attention(25, 4, 1, 4, 16)], ids=label)
EACH_RESIDUAL = pytest.mark.parametrize(
    "problem", [each for each in EACH_OP if each.call().aliases], ids=label
)


def assert_repeated(backend, call, again, first):
    if backend.gpu and call.kernel.endswith("attention_bwd"):
        # On a card, dbias is summed in no fixed order.
        np.testing.assert_allclose(again[3], first[3], rtol=1e-5, atol=1e-6)
        again, first = again[:3], first[:3]
    for each, earlier in zip(again, first, strict=True):
        assert_same_bits(each, earlier)


@pytest.mark.parametrize("keys", [4, 43])
@pytest.mark.parametrize(
    ("lse", "want_lse"),
    [
        ("absent", None),
        ("absent", False),
        ("placeholder", None),
        ("placeholder", False),
        ("whole", None),
        ("whole", False),
        ("whole", True),
    ],
)
def test_attention_forms_of_both_client_generations(backend, keys, lse, want_lse):
    call = Attention(2, 2, 9, keys, 16).call()
    expected = call.expected()
    del call.attributes["want_lse"]
    if want_lse is not None:
        call.attributes["want_lse"] = want_lse
    if lse != "whole":
        call.results[1:] = [jax.ShapeDtypeStruct((1,), np.float32)] * (lse == "placeholder")
    compared = 2 if lse == "whole" else 1
    assert_close(run(backend, call)[:compared], expected[:compared])


def test_activation_zero_is_the_default(backend):
    call = GatedDualProj(9, 16, 16).call()
    explicit = dataclasses.replace(call, attributes={"activation": np.int64(0)})
    assert_same_bits(assert_right(backend, explicit), assert_right(backend, call))


@pytest.mark.parametrize(
    "problem",
    [
        Attention(0, 2, 9, 9, 16),
        Attention(2, 0, 9, 9, 16),
        Attention(2, 2, 0, 9, 16),
        Attention(2, 2, 0, 0, 16),
        LayerNorm(0, 64),
        LayerNorm(3, 0),
        GatedDualProj(0, 8, 8),
        GatedDualProj(3, 8, 0),
        AttentionBackward(2, 0, 9, 9, 16),
        PackedAttention(0, 2, 9, 16),
        PackedAttention(2, 0, 9, 16),
        PackedAttention(2, 2, 0, 16, column=True),
        TrimmedAttention(0, 2, 9, 16, live=0),
        TrimmedAttention(2, 2, 0, 16, live=0),
        LnGatedDualProj(0, 64, 128),
        LnGatedDualProj(3, 64, 0),
        TrimulEpilogue(0, 64, 64, 64, residual=True, keep=True),
        TrimulEpilogue(3, 64, 64, 0),
        LnProjection(0, 64, 64, 4, keep=True),
        LnProjection(0, 64, 0, 4),
        LnProjection(3, 64, 0, 0),
        OutputProjection(0, 64, 64, residual=True, keep=True),
        OutputProjection(3, 64, 0),
        Transition(0, 64, 128, residual=True, keep=True),
        OpmUpdate(0, 4, 32, 16, residual=True, keep=True),
        OpmUpdate(4, 0, 32, 16),
        OpmOuter(0, 4, 16, 16),
        OpmOuter(4, 0, 16, 16),
        *(kind(0, 64) for kind in (LnLinear, OpmFactors, GatedOutput, TrimulUpdate)),
        LnLinear(3, 64, 0),
        ProjectedTransition(0, 64, 64),
        OpmFinish(0, 4, 2, 16),
        OpmFinish(4, 0, 2, 16),
        ColumnSummary(4, 0),
    ],
    ids=label,
)
def test_empty_results_succeed_without_a_launch(backend, problem):
    call = problem.call()
    # The side effect stops XLA from dropping a call that makes nothing.
    function = jax.ffi.ffi_call(backend.target(call.kernel), call.results, has_side_effect=True)
    with emulator.counting() as counted:
        results = function(
            *jax.device_put([*call.operands.values()], backend.device), **call.attributes
        )
        jax.block_until_ready(results)
    assert results[0].shape == call.results[0].shape
    assert counted.launches == {}


@EACH_KERNEL
def test_dirty_result_buffers_and_repeated_calls(backend, problem):
    call = problem.call()
    first = run(backend, call)
    # The emulator fills results with NaN itself. A GPU's allocator hands this memory out again.
    dirt = [np.full(each.shape, np.nan, each.dtype) for each in call.results] * 4
    jax.block_until_ready(jax.device_put(dirt, backend.device))
    again = run(backend, call)
    assert_close(first, call.expected(), call.kinds)
    assert_repeated(backend, call, again, first)


@pytest.mark.parametrize(
    "problem",
    [
        Attention(3, 2, 130, 43, 32),
        Attention(3, 2, 9, 4, 24),
        LayerNorm(65, 128),
        LayerNorm(65, 43),
        LayerNorm(3, 40003),
        *(Transition(200, width, 128, keep=True) for width in (64, 128, 256)),
    ],
    ids=label,
)
def test_result_may_replace_the_first_operand(backend, problem):
    call = problem.call()
    target = backend.target(call.kernel)
    in_place = jax.ffi.ffi_call(target, call.results, input_output_aliases={0: 0})
    results = in_place(
        *jax.device_put([*call.operands.values()], backend.device), **call.attributes
    )
    assert_close([np.asarray(result) for result in results], call.expected())


@EACH_RESIDUAL
def test_a_residual_need_not_be_aliased(backend, problem):
    call = problem.call()
    apart = dataclasses.replace(call, aliases={})
    assert_same_bits(assert_right(backend, apart), assert_right(backend, call))


@EACH_RESIDUAL
def test_a_donated_residual_is_updated_in_place(backend, problem):
    call = problem.call()
    (index,) = call.aliases
    operands = [jax.numpy.array(each, device=backend.device) for each in call.operands.values()]
    address = operands[index].unsafe_buffer_pointer()
    (out,) = jax.jit(backend.function(call), donate_argnums=index)(*operands)
    assert out.unsafe_buffer_pointer() == address
    assert_close([np.asarray(out)], call.expected())


@pytest.mark.parametrize("problem", EACH_OP, ids=label)
def test_vmap_matches_three_calls(backend, problem):
    call = problem.call()
    first, *shared = call.operands.values()
    stacked = np.stack([first, first * first.dtype.type(0.75), first / 2])
    function = jax.jit(backend.function(call))
    with jax.default_device(backend.device):
        mapped = jax.device_get(jax.vmap(lambda each: function(each, *shared))(stacked))
        for index, each in enumerate(stacked):
            single = jax.device_get(function(each, *shared))
            assert_repeated(backend, call, [result[index] for result in mapped], single)


@pytest.mark.parametrize("keys", [4, 43])
def test_vmap_over_templates_with_a_shared_mask(backend, keys):
    call = Attention(2, 2, 9, keys, 16, masked=True).call()
    *shared_shapes, kmask = call.operands.values()
    stacked = [np.stack([each, -each, each / 2]) for each in shared_shapes]
    function = backend.function(call)
    with jax.default_device(backend.device):
        mapped = jax.jit(jax.vmap(function, in_axes=(0, 0, 0, 0, None)))(*stacked, kmask)
        for template in range(3):
            single = function(*(each[template] for each in stacked), kmask)
            assert_same_bits(mapped[0][template], single[0])
            assert_same_bits(mapped[1][template], single[1])


@EACH_KERNEL
def test_two_threads_on_two_devices_with_the_second_first(backend, problem):
    devices = jax.local_devices(backend=backend.device.platform)
    if backend.gpu:
        devices = [each for each in devices if each.device_kind == backend.gpu.device_kind] * 2
    call = problem.call()
    function = jax.jit(backend.function(call))

    def on(device):
        operands = jax.device_put([*call.operands.values()], device)
        return [[np.asarray(each) for each in function(*operands)] for _ in range(5)]

    runs = on(devices[1])
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        runs += [results for each in threads.map(on, devices[1::-1]) for results in each]
    expected = call.expected()
    for results in runs:
        assert_close(results, expected, call.kinds)
