"""Seeded random data against float64: the check command's table, and the edges of every tile."""

import itertools

import pytest

from kernel_testing import assert_right, label
from legacy_kernels import emulator
from legacy_kernels.check.problems import (
    CASES,
    FULL_CARD_CASES,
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

EDGES = [
    # Every way that bias rows can sit in a chunk, with the array ending in the middle of one.
    *(Attention(2, 3, 19, keys, 32, spread=2) for keys in range(57, 66)),
    *(Attention(1, 1, 1, keys, 16) for keys in (9, 15, 16, 17, 31, 32, 33, 39)),
    *(Attention(2, 2, queries, 40, 16) for queries in (31, 32, 33, 127, 128, 129)),
    *(Attention(batch, 2, 33, 33, 8, masked=True) for batch in range(1, 6)),
    *(Attention(2, 1, 129, 24, head_dim, masked=True) for head_dim in HEAD_DIMS),
    *(Attention(3, 3, 5, 8, head_dim, masked=True, spread=3) for head_dim in HEAD_DIMS),
    *(Attention(5, 2, 70, keys, 24, masked=True) for keys in range(1, 8)),
    *(Attention(2, 1, 40, 300, head_dim, spread=10) for head_dim in (8, 32, 128)),
    Attention(2, 2, 43, 43, 32),
    *(LayerNorm(37, width) for width in (1, 2, 7, 8, 9, 16, 24, 57, 58, 63, 65, 72, 320, 384)),
    *(LayerNorm(5, width) for width in (1017, 1018, 1024, 1032, 2049, 16377, 16384, 16392)),
    *(LayerNorm(3, width, mean=100) for width in (32761, 32762, 32776, 70001)),
    *(LayerNorm(rows, 128) for rows in (1, 31, 32, 33)),
    *(GatedDualProj(rows, 32, 72) for rows in (1, 63, 64, 65, 127, 128, 129)),
    *(GatedDualProj(rows, 32, 64, swish=True) for rows in (255, 256, 257)),
    *(GatedDualProj(65, depth, 16) for depth in (0, 1, 7, 8, 31, 33, 40, 1000)),
    *(GatedDualProj(65, 16, columns) for columns in (1, 4, 8, 63, 65, 127, 129, 136, 257)),
]

NARROW = (64, 128)
FLAGS = list(itertools.product([False, True], repeat=2))
ROW_EDGES = (1, 7, 8, 31, 32, 33, 63, 64, 65, 127, 128, 129)

PACKED_EDGES = [
    *(
        PackedAttention(3, 2, length, 16, *flags, masked=True)
        for length in (1, 8, 9, 64, 129)
        for flags in FLAGS
    ),
    *(PackedAttention(3, 1, n, 32, masked=True, unbiased=True) for n in (9, 33, 65, 128, 129, 161)),
    *(PackedAttention(2, 1, 40, head_dim, unbiased=True) for head_dim in HEAD_DIMS),
    *(PackedAttention(2, 2, 40, head_dim, column=True) for head_dim in HEAD_DIMS),
    *(PackedAttention(3, 1, 43, head_dim, masked=True, spread=3) for head_dim in HEAD_DIMS),
    *(PackedAttention(3, 3, 7, head_dim, column=True, masked=True) for head_dim in HEAD_DIMS),
    *(PackedAttention(batch, 2, 33, 8, masked=True, spread=10) for batch in range(1, 6)),
    *(TrimmedAttention(5, 1, 200, 8, live) for live in (0, 1, 31, 32, 33, 63, 64, 65, 128, 129)),
    *(TrimmedAttention(4, 2, 67, 32, live, *flags) for live in (64, 67) for flags in FLAGS),
    *(TrimmedAttention(4, 1, 131, head_dim, 64, column=True) for head_dim in HEAD_DIMS),
    *(TrimmedAttention(7, 3, 8, 24, live, *flags) for live in (0, 5, 8) for flags in FLAGS),
]

# With CASES, every size that colabfold-kernels sends, then the others that the handlers take.
FUSED_SIZES = [
    *(LnGatedDualProj(65, depth, 2 * half) for depth in NARROW for half in NARROW),
    *(LnGatedDualProj(65, size, 2 * size, keep=True) for size in WIDE_TRIMUL),
    *(TrimulEpilogue(65, *sizes) for sizes in itertools.product(NARROW, repeat=3)),
    *(TrimulEpilogue(72, size, size, size, residual=True, keep=True) for size in WIDE_TRIMUL),
    *(TrimulEpilogue(33, size, size, out) for size in WIDE_TRIMUL for out in NARROW),
    *(LnProjection(65, depth, n, 0) for depth in NARROW for n in (64, 128, 192, 256, 384, 512)),
    *(LnProjection(33, depth, 64 * (h % 2), h) for depth in NARROW for h in range(1, 9)),
    *(OutputProjection(65, k, n, *flags) for k in NARROW for n in NARROW for flags in FLAGS),
    *(Transition(33, size, 2 * size) for size in (64, 128, 256)),
    *(OpmUpdate(9, 5, depth, f) for depth in (32, 64, 160, 512) for f in OPM_FEATURES),
    *(OpmOuter(9, 4, channels, f) for channels in (16, 48, 64) for f in OPM_FEATURES),
    *(LnGatedDualProj(33, depth, columns) for depth in (64, 320) for columns in (64, 192, 320)),
    *(TrimulEpilogue(33, size, size, out) for size in (128, 256) for out in (32, 96, 160)),
    *(LnProjection(rows, 128, 64, heads) for rows in (40, 43) for heads in (9, 16, 31, 32)),
    *(OutputProjection(33, 64, columns, residual=True) for columns in (32, 96, 160, 288)),
    *(Transition(33, size, hidden) for size in (64, 128, 256) for hidden in (64, 192)),
    *(OpmUpdate(9, 5, depth, 32, residual=True) for depth in (0, 8, 24, 40)),
    *(OpmOuter(9, 5, channels, 32) for channels in (8, 24, 40)),
]

FUSED_EDGES = [
    *(LnGatedDualProj(rows, 64, 128) for rows in ROW_EDGES),
    *(TrimulEpilogue(rows, 64, 64, 64, residual=True) for rows in ROW_EDGES),
    *(LnProjection(rows, 64, 64, 3) for rows in ROW_EDGES),
    *(OutputProjection(rows, 64, 64, residual=True) for rows in ROW_EDGES),
    *(Transition(rows, 64, 128, residual=True) for rows in ROW_EDGES),
    *(OpmUpdate(rows, 3, 32, 16, residual=True, keep=True) for rows in ROW_EDGES),
    *(OpmUpdate(2, columns, 32, 16, keep=True) for columns in (1, 7, 8, 9, 17)),
    *(LnLinear(rows, 256, 288) for rows in ROW_EDGES),
    *(OpmFactors(rows, width) for rows in ROW_EDGES for width in (64, 256)),
    *(GatedOutput(rows, width, True) for rows in ROW_EDGES for width in (64, 128)),
    *(GatedOutput(rows * 5, 64, repeats=5) for rows in ROW_EDGES),
    *(TrimulUpdate(rows + rows % 2, 128, True) for rows in ROW_EDGES),
    *(ProjectedTransition(rows, 128, 64) for rows in ROW_EDGES),
    *(OpmFinish(3, columns, 2, 24, margin=1) for columns in ROW_EDGES),
    *(ColumnSummary(rows, 2, masked=True) for rows in ROW_EDGES),
    *(OpmOuter(rows, 3, 16, 16) for rows in ROW_EDGES),
    *(OpmOuter(2, columns, 16, 16) for columns in (1, 4, 7, 8, 9, 31, 32, 33, 65, 129)),
]

MANY_TILES = [
    problem
    for keep in (False, True)
    for rows in (776, 901)
    for problem in (
        LnGatedDualProj(rows, 64, 128, keep),
        TrimulEpilogue(rows, 64, 64, 64, True, keep),
        LnProjection(rows, 64, 128, 4, keep),
        *(kind(rows, width, keep=keep) for kind in (LnLinear, OpmFactors) for width in (64, 256)),
        *(GatedOutput(rows, width, True, keep) for width in (64, 128)),
        *(TrimulUpdate(rows + rows % 2, width, True, keep) for width in (64, 128)),
        OpmFinish(rows // 43, 43, 2, 136, keep),
    )
] + [
    GatedDualProj(901, 64, 64),
    LnGatedDualProj(400, 256, 128, keep=True),
    TrimulEpilogue(400, 256, 256, 64, keep=True),
    LnProjection(901, 128, 512, 4, keep=True),
    OutputProjection(901, 128, 128, residual=True, keep=True),
    *(Transition(520, width, 128, residual=True, keep=True) for width in (64, 128, 256)),
    OpmUpdate(261, 9, 64, 64, residual=True, keep=True),
    OpmOuter(131, 9, 16, 32),
    LnLinear(261, 256, 1024, keep=True),
    LnProjection(261, 64, 640, 4),
]


@pytest.mark.parametrize("problem", CASES, ids=label)
def test_check_cases(backend, problem):
    assert_right(backend, problem.call())


@pytest.mark.parametrize("problem", EDGES + PACKED_EDGES + FUSED_SIZES + FUSED_EDGES, ids=label)
def test_edges(backend, problem):
    assert_right(backend, problem.call())


@pytest.mark.parametrize("problem", MANY_TILES, ids=label)
def test_one_block_takes_many_tiles(emulated, problem):
    with emulator.options(multiprocessors=1):
        assert_right(emulated, problem.call())


@pytest.mark.parametrize("problem", FULL_CARD_CASES, ids=label)
def test_full_card_cases(gpu, problem):
    assert_right(gpu, problem.call())
