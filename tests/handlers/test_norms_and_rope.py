"""The norm and RoPE handlers of `legacy_kernels.ops`: edges, hard values, traffic and refusals."""

import dataclasses

import jax
import numpy as np
import pytest

from kernel_testing import (
    PAST_INT32,
    assert_close,
    assert_right,
    changed,
    checked_results,
    label,
    refusal,
    run,
    traffic,
    zeros_around,
)
from legacy_kernels import emulator
from legacy_kernels.check.backend import Backend
from legacy_kernels.check.problems import DTYPES, Norm, NormBackward, Rope

# One lane to a warp, whole warps, the two tilings' limits, and either side of each.
WIDTHS = (1, 2, 7, 8, 16, 17, 24, 100, 256, 511, 512, 520, 1536, 4100, 8192, 8193, 8200, 16383)

EDGES = [
    *(
        kind(3, width, "fp32" if index % 2 else "fp16", rms=index % 3 == 0, residual=index % 4 < 2)
        for kind in (Norm, NormBackward)
        for index, width in enumerate(WIDTHS)
    ),
    *(kind(rows, 128) for kind in (Norm, NormBackward) for rows in (1, 63, 64, 65, 257)),
    *(kind(5, 43, groups=3, narrow_parameters=True) for kind in (Norm, NormBackward)),
    NormBackward(70, 1024, groups=2),
    NormBackward(9, 8200, "fp32", groups=2),
    NormBackward(9, 12296, "fp32", groups=2),
    *(NormBackward(3, width, "fp32", residual=True) for width in (8195, 12287, 12288, 12289)),
    NormBackward(9, 8200, "bf16", narrow_parameters=True),
    NormBackward(70, 1024, groups=2, frozen=True),
    NormBackward(0, 24, groups=2),
    *(NormBackward(0, width, "fp32") for width in (8200, 12296)),
    *(
        Rope(2, 5, 3, 2, head_dim, dtype, interleaved, narrow_tables=head_dim % 3 == 0)
        for head_dim in (2, 4, 8, 12, 16, 24, 80)
        for dtype in ("fp16", "fp32")
        for interleaved in (False, True)
    ),
    # Slices of heads that end inside a batch row, and that hold both the query's and the key's.
    *(Rope(5, 3, 7, 3, 16, heads_first=first, transposed=True) for first in (False, True)),
    Rope(1, 1, 33, 1, 128, groups=3),
    Rope(1, 131, 1, 0, 32),
]


def assert_exact_in_float32(backend, call):
    """The fp16 tolerance would hide a float32 kernel that lost most of its digits."""
    expected = call.expected()
    for result, answer in zip(checked_results(backend, call, expected), expected, strict=True):
        if answer is not None and result.dtype == np.float32:
            np.testing.assert_allclose(result, answer, atol=2e-5 * np.abs(answer).max(initial=1))


@pytest.mark.parametrize("problem", EDGES, ids=label)
def test_edges(backend, problem):
    assert_exact_in_float32(backend, problem.call())


@pytest.mark.parametrize("kind", [Norm, NormBackward])
@pytest.mark.parametrize(("dtype", "mean"), [("fp16", 1000), ("fp32", 1e6)])
@pytest.mark.parametrize("width", [261, 8200, 12296])
def test_a_mean_far_above_the_spread(backend, kind, dtype, mean, width):
    assert_exact_in_float32(backend, kind(3, width, dtype, mean=mean).call())


@pytest.mark.parametrize("problem", [Norm(5, 96, "bf16"), Rope(1, 5, 2, 0, 32, "bf16")], ids=label)
def test_bfloat16_keeps_its_range_and_rounds_to_nearest(backend, problem):
    call = problem.call()
    first = next(iter(call.operands))
    call.operands[first] = (call.operands[first] * 2.0**40).astype(DTYPES["bf16"])
    out = assert_right(backend, call)
    assert np.mean(out == call.expected()[0].astype(out.dtype)) > 0.99


@pytest.mark.parametrize("dtype", DTYPES)
def test_nan_stays_in_its_row(backend, dtype):
    call = Norm(5, 40, dtype, rms=True).call()
    call.operands["x"][0, 2, 7] = np.nan
    nans = np.isnan(run(backend, call)[0][0].astype(np.float32))
    assert nans.sum(1).tolist() == [0, 0, 40, 0, 0]


def test_idle_teams_add_nothing_when_epsilon_is_zero(backend):
    call = NormBackward(3, 40).call()
    call.attributes["eps"] = np.float32(0)
    assert_right(backend, call)


@pytest.mark.parametrize("parts", [1, 3])
def test_partial_sums_stay_within_the_room_given(backend, parts):
    call = NormBackward(131, 2048).call()
    call.results[3] = jax.ShapeDtypeStruct((1, parts, 2, 2048), np.float32)
    assert [plan.blocks for plan in call.plans(backend.cc)] == [parts, 128][: min(parts, 2)]
    assert_right(backend, call)


@pytest.mark.parametrize("offset", [-(2**31), -2, 7, 10, 2**31 - 1])
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_positions_outside_the_tables_give_nan(backend, offset, dtype):
    call = Rope(1, 5, 2, 0, 16, dtype).call()
    call.operands["offsets"][:] = offset
    out, expected = run(backend, call)[0].astype(np.float32), call.expected()[0]
    assert np.isnan(expected).any()
    np.testing.assert_allclose(out, expected, rtol=2**-8, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(
    "problem", [Norm(2, 4096), NormBackward(2, 4096, frozen=True), Rope(2, 8, 8, 0, 64)], ids=label
)
def test_the_end_of_an_array_past_2_to_the_31_elements(emulated, problem):
    call = problem.call()
    first = next(iter(call.operands.values()))
    shape = (1, PAST_INT32 // first[0, 0].size, *first.shape[2:])
    operands = {
        name: zeros_around(each, shape) if each.shape == first.shape else each
        for name, each in call.operands.items()
    }
    results = [jax.ShapeDtypeStruct(shape, first.dtype), *call.results[1:]]
    with emulator.options(last_blocks=2, multiprocessors=2**30):
        out = emulated.run(dataclasses.replace(call, operands=operands, results=results))[0]
    assert_close([out[:, -2:]], call.expected()[:1])


def least_bytes(call):
    results = [each for each in call.results if each.ndim != 4]  # not the partial sums
    arrays = [*call.operands.values(), *results]
    return sum(each.size * each.dtype.itemsize for each in arrays if each.size > 1)


@pytest.mark.parametrize(
    ("problem", "multiprocessors"),
    [
        (Norm(260, 320), 0),
        (Norm(70, 1027, "bf16", rms=True, residual=True), 0),
        (Norm(48, 4096, "fp32"), 2),
        (Norm(40, 16384), 2),
        (Norm(128, 4096), 0),
        (NormBackward(128, 4096), 0),
        (NormBackward(260, 320), 0),
        (NormBackward(70, 1027, "fp32", rms=True, residual=True), 0),
        (NormBackward(72, 8200, "bf16"), 2),
        (NormBackward(24, 8200, "fp32", rms=True), 2),
        (NormBackward(40, 8200, "fp32"), 2),
        (NormBackward(40, 12288, "fp32"), 2),
        (Rope(2, 33, 20, 20, 64), 0),
        (Rope(1, 33, 32, 8, 128, "bf16", interleaved=True, heads_first=True), 0),
        (Rope(3, 33, 8, 3, 6), 0),
    ],
    ids=lambda each: label(each) if dataclasses.is_dataclass(each) else None,
)
def test_little_more_than_the_least_bytes_move(problem, multiprocessors):
    call = problem.call()
    counted = traffic(Backend(70), call, multiprocessors=multiprocessors)
    moved = counted.global_load_bytes + counted.global_store_bytes
    assert 0.99 < moved / least_bytes(call) <= 1.1
    assert counted.shared_bank_conflicts == 0


def test_the_widest_float32_rows_with_an_offset_keep_their_stated_limit(emulated):
    call = NormBackward(40, 12296, "fp32").call()
    counted = traffic(emulated, call, multiprocessors=2)
    moved = counted.global_load_bytes + counted.global_store_bytes
    assert 0.99 < moved / least_bytes(call) <= 1.45
    assert counted.shared_bank_conflicts == 0


def test_frozen_parameters_cost_no_stores_and_no_launch(emulated):
    call = NormBackward(131, 320, frozen=True).call()
    counted = traffic(emulated, call)
    assert counted.launches == {"norm_bwd": 1}
    assert counted.global_store_bytes == call.operands["x"].nbytes


NORM, BACKWARD = Norm(3, 8, residual=True, groups=2), NormBackward(3, 8, residual=True, groups=2)
ROPE = Rope(1, 3, 2, 1, 8, groups=2)


@pytest.mark.parametrize(
    ("problem", "name", "shape", "expected"),
    [
        (NORM, "x", (2, 3, 16385), "C of at most 16384"),
        (NORM, "scale", (3, 8), "a first extent of 1 or G = 2"),
        (NORM, "sum", (1,), "[2, 3, 8]"),
        (Norm(3, 8), "sum", (1, 3, 8), "[1], as the placeholder"),
        (BACKWARD, "dscale", (1, 8), "[2, 8]"),
        (BACKWARD, "partials", (2, 0, 2, 8), "P of at least 1"),
        (BACKWARD, "partials", (2, 5, 1, 8), "[2, 5, 2, 8]"),
        (ROPE, "query", (2, 1, 3, 2, 7), "D to be a multiple of 2"),
        (ROPE, "key", (2, 1, 4, 1, 8), "[2, 1, 3, 1, 8]"),
        (ROPE, "key_out", (1,), "[2, 1, 3, 1, 8]"),
        (ROPE, "cos", (3, 8, 4), "a first extent of 1 or G = 2"),
        (ROPE, "sin", (1, 7, 4), "[1, 8, 4]"),
    ],
)
def test_refusals(problem, name, shape, expected):
    call = problem.call()
    message = f"{call.kernel}: {name} has shape {list(shape)}, expected {expected}"
    assert message in refusal(70, changed(call, name, shape))
