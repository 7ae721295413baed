"""What the kernels move, by the emulator's counters."""

import dataclasses

import pytest

from kernel_testing import assert_close, label, mmas, traffic
from legacy_kernels import emulator, plans
from legacy_kernels.check.problems import (
    HEAD_DIMS,
    OPM_FEATURES,
    WIDE_TRIMUL,
    Attention,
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


def result_bytes(call):
    return sum(result.size * result.dtype.itemsize for result in call.results if result.size > 1)


@pytest.mark.parametrize(
    "problem",
    [
        *(Attention(2, 1, 33, keys, head_dim) for head_dim in HEAD_DIMS for keys in (40, 43)),
        GatedDualProj(65, 64, 64),
        GatedDualProj(65, 43, 131),
        LayerNorm(2, 4096),
        *(PackedAttention(2, 1, 40, head_dim, column=True) for head_dim in (8, 32, 96)),
        *(TrimmedAttention(3, 1, 131, head_dim, live=43) for head_dim in (8, 32, 96)),
        *(LnGatedDualProj(rows, k, 128, keep=True) for k in (64, 128) for rows in (40, 43)),
        *(LnGatedDualProj(40, depth, 64) for depth in WIDE_TRIMUL),
        *(TrimulEpilogue(rows, c, c, 64, keep=True) for c in (64, 128) for rows in (40, 43)),
        *(TrimulEpilogue(32, size, size, 32) for size in WIDE_TRIMUL),
        *(LnProjection(rows, k, 128, 4, keep=True) for k in (64, 128) for rows in (40, 43)),
        LnProjection(40, 128, 0, 8),
        *(OutputProjection(43, size, size, residual=True) for size in (64, 128)),
        *(Transition(43, width, 128, residual=True) for width in (64, 128, 256)),
        *(OpmUpdate(43, 3, 32, features, residual=True) for features in OPM_FEATURES),
        *(OpmOuter(9, 4, 16, features) for features in OPM_FEATURES),
        *(Attention(2, 1, 21, 43, head_dim) for head_dim in (8, 16, 24, 32)),
        PackedAttention(2, 1, 70, 32, unbiased=True),
        OutputProjection(43, 256, 256, residual=True),
        *(kind(43, width) for kind in (LnLinear, OpmFactors) for width in (64, 256)),
        *(kind(46, width, True) for kind in (GatedOutput, TrimulUpdate) for width in (64, 128)),
        *(ProjectedTransition(43, width, 64) for width in (64, 128, 256)),
        OpmFinish(3, 43, 2, 128),
        ColumnSummary(43, 2),
    ],
    ids=label,
)
def test_no_bank_conflicts_and_each_result_is_written_once(emulated, problem):
    call = problem.call()
    counted = traffic(emulated, call)
    assert counted.shared_wavefronts > 0
    assert counted.shared_bank_conflicts == 0
    assert counted.global_store_bytes == result_bytes(call)


def test_the_tall_transition_has_no_bank_conflicts(emulated):
    counted = traffic(emulated, Transition(128, 256, 64).call(), multiprocessors=1)
    assert (counted.blocks, counted.shared_bank_conflicts) == (1, 0)


@pytest.mark.parametrize(("head_dim", "sharing_rows"), [(8, 4), (16, 2), (24, 2), (32, 2)])
def test_batch_rows_share_each_bias_tile(emulated, head_dim, sharing_rows):
    call = Attention(4, 1, 128, 128, head_dim).call()
    sizes = {name: operand.nbytes for name, operand in call.operands.items()}
    once = sizes["q"] + sizes["k"] + sizes["v"] + sizes["bias"] * 4 // sharing_rows
    assert once <= traffic(emulated, call).global_load_bytes <= once + 2 * sizes["kmask"]


@pytest.mark.parametrize(
    "problem",
    [
        Attention(4, 1, 128, 128, 8),
        Attention(2, 1, 128, 128, 32),
        GatedDualProj(256, 128, 128),
        PackedAttention(2, 2, 128, 32, column=True),
        Transition(128, 128, 256, residual=True),
        OpmOuter(32, 16, 32, 128),
        OpmUpdate(128, 2, 32, 128, residual=True),
        LnGatedDualProj(64, 128, 256),
        TrimulEpilogue(32, 128, 128, 128, residual=True),
        LnProjection(64, 128, 512, 4),
        OutputProjection(32, 128, 128, residual=True),
        LnLinear(64, 256, 1024),
        OpmFactors(64, 256),
        GatedOutput(64, 128, residual=True),
        ProjectedTransition(128, 128, 256),
        OpmFinish(2, 128, 32, 128),
        ColumnSummary(512, 2),
    ],
    ids=label,
)
def test_aligned_sizes_use_their_sectors(emulated, problem):
    counted = traffic(emulated, problem.call())
    sectors = counted.global_load_sectors + counted.global_store_sectors
    assert counted.global_distinct_bytes >= 0.9 * 32 * sectors
    assert counted.global_load_bytes >= 0.9 * 32 * counted.global_load_sectors
    assert counted.global_store_bytes >= 0.9 * 32 * counted.global_store_sectors


@pytest.mark.parametrize(
    ("problem", "row_bytes"),
    [
        (LnGatedDualProj(128, 128, 256), 256 + 16),  # eight warps each read the mask
        (TrimulEpilogue(128, 128, 128, 128, residual=True), 512 + 256),
        (LnProjection(128, 128, 256, 4), 256),
        (OutputProjection(128, 128, 128, residual=True), 2 * 256),
    ],
    ids=lambda each: getattr(each, "kernel", ""),
)
def test_a_block_loads_its_weights_once_and_its_rows_in_whole_sectors(emulated, problem, row_bytes):
    few, more = (
        traffic(emulated, dataclasses.replace(problem, rows=rows).call(), multiprocessors=1)
        for rows in (128, 256)
    )
    assert 32 * (more.global_load_sectors - few.global_load_sectors) <= 128 * row_bytes
    assert more.global_store_bytes >= 0.9 * 32 * more.global_store_sectors


@pytest.mark.parametrize("queries", [1, 136, 261, 523])
def test_leftover_queries_take_blocks_of_one_warp(emulated, queries):
    launches = Attention(4, 1, queries, 40, 32).call().plans(emulated.cc)
    strips = sum(plan.blocks * plan.threads // 32 * plan.tile[0] for plan in launches)
    assert strips == 4 * -(-queries // 32)


def test_attention_requests_few_bytes_for_a_score(emulated):
    counted = traffic(emulated, Attention(2, 1, 384, 384, 32).call())
    assert counted.global_load_bytes + counted.global_store_bytes <= 2.5 * 2 * 384 * 384


def test_the_grid_finishes_one_head_before_the_next(emulated):
    """So only one head's bias, 2 MB at length 1,024, has to stay in L2."""
    call = Attention(4, 3, 256, 32, 32).call()
    with emulator.options(last_blocks=2 * 2):
        (out, _) = emulated.run(call)
    assert_close([out[:, -1]], [call.expected()[0][:, -1]])


def test_odd_lengths_stay_on_wide_loads(emulated):
    even, odd = (traffic(emulated, Attention(2, 4, 128, keys, 32).call()) for keys in (288, 283))
    assert mmas(odd) == mmas(even)
    # Loading the bias one element at a time would ask for each sector eight times or more.
    assert odd.global_load_sectors < 2.5 * even.global_load_sectors


@pytest.mark.parametrize("width", [8, 64, 128, 256, 4096])
def test_layer_norm_reads_everything_once(emulated, width):
    call = LayerNorm(300, width).call()
    counted = traffic(emulated, call, multiprocessors=1)
    assert counted.global_load_bytes == sum(each.nbytes for each in call.operands.values())
    sectors = counted.global_load_sectors + counted.global_store_sectors
    assert counted.global_distinct_bytes >= 0.9 * 32 * sectors


@pytest.mark.parametrize("width", [43, 261, 10000, 32768])
def test_odd_or_wide_layer_norm_reads_x_once(emulated, width):
    call = LayerNorm(4, width).call()
    # Each row also reads the scale and the offset, which stay in L1.
    parameters = 4 * (call.operands["scale"].nbytes + call.operands["offset"].nbytes)
    assert traffic(emulated, call).global_load_bytes == call.operands["x"].nbytes + parameters


@pytest.mark.parametrize("size", [64, 128])
def test_both_products_share_one_pass_over_x(emulated, size):
    _, tile_rows, _ = plans.gated_dual_proj(emulated.cc, 1000, size, size).tile
    call = GatedDualProj(tile_rows, size, size).call()
    matrices = sum(call.operands[name].nbytes for name in ("x", "wp", "wg"))
    # The rest is the biases and the mask, which each lane reads for itself.
    assert matrices <= traffic(emulated, call).global_load_bytes < matrices + 256 * 80
