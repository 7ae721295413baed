"""The FFI calls that one pass of either client makes. A test holds them to a trace of it."""

import collections
from collections.abc import Iterator

from legacy_kernels import ffi
from legacy_kernels.alphafold.job import (
    FEW_ROWS,
    MSA_HEADS,
    OUTER_WIDTH,
    PAIR_WIDTH,
    TEMPLATES,
    TRIANGLE_HEADS,
    Job,
    Stack,
    stacks,
)
from legacy_kernels.ffi import Call

_POINTWISE_PAIRS_PER_CALL = 128


def calls_of(job: Job) -> dict[Call, int]:
    """Return each distinct call, and how often a pass over a full MSA makes it."""
    block = _older_block if job.client == "older" else _newer_block
    counts: collections.Counter[Call] = collections.Counter()
    for stack in stacks(job, kernels=True):
        for call in block(stack):
            # That branch runs only if no more than FEW_ROWS rows of a deeper MSA are live.
            counts[call] += stack.blocks * (call.kernel != "opm_outer")
    if job.templates:
        for call, count in _around_the_template_stack(job):
            counts[call] += count
    return dict(counts)


def _older_block(stack: Stack) -> Iterator[Call]:
    length, width = stack.length, stack.pair_width
    yield from 2 * [_attention(length, TRIANGLE_HEADS, length, length, width)]
    yield from 4 * [ffi.gated_dual_proj.sketch(M=stack.pairs, K=width, N=width)]
    yield from 5 * [_layer_norm(stack.pairs, width)]
    if not stack.msa_rows:
        return
    yield _layer_norm(stack.pairs, width)
    yield from 4 * [_layer_norm(stack.msa_positions, stack.msa_width)]
    yield _attention(stack.msa_rows, MSA_HEADS, length, length, stack.msa_width)
    if stack.name == "Evoformer":
        yield _attention(length, MSA_HEADS, stack.msa_rows, stack.msa_rows, stack.msa_width)


def _newer_block(stack: Stack) -> Iterator[Call]:
    pairs, width = stack.pairs, stack.pair_width
    for column in (False, True):
        yield _packed(stack.length, stack.length, TRIANGLE_HEADS, width, column=column, trim=False)
        yield ffi.ln_projection.sketch(
            "wT", "p", "wbT", "bias", M=pairs, K=width, n=4 * width, heads=TRIANGLE_HEADS
        )
        yield ffi.output_projection.sketch("residual", in_place=True, M=pairs, K=width, N=width)
        yield ffi.ln_gated_dual_proj.sketch(M=pairs, K=width, P=2 * width)
        yield ffi.trimul_epilogue.sketch(
            "keep", in_place=True, add_input=True, M=pairs, C=width, A=width, O=width
        )
    yield _transition(pairs, width, stack.transition_factor)
    if stack.msa_rows:
        yield ffi.ln_projection.sketch("wbT", "bias", "keep", M=pairs, K=width, heads=MSA_HEADS)
        yield from _newer_msa_layers(stack)


def _newer_msa_layers(stack: Stack) -> Iterator[Call]:
    rows, positions, width = stack.msa_rows, stack.msa_positions, stack.msa_width
    yield _packed(rows, stack.length, MSA_HEADS, width, column=False, trim=True)
    if stack.name == "Evoformer":  # too wide for the fused projections
        yield _packed(rows, stack.length, MSA_HEADS, width, column=True, trim=True)
        yield from 3 * [_layer_norm(positions, width)]
    else:
        yield ffi.ln_projection.sketch("wT", "p", "keep", M=positions, K=width, n=4 * width)
        yield ffi.output_projection.sketch(
            "residual", "keep", in_place=True, M=positions, K=width, N=width
        )
        yield from 2 * [_layer_norm(positions, width)]
    yield _transition(positions, width, stack.transition_factor)
    pair = {"B": stack.length, "D": stack.length, "F": PAIR_WIDTH}
    if rows <= FEW_ROWS:
        yield ffi.opm_update.sketch("residual", in_place=True, K=rows * OUTER_WIDTH, **pair)
    elif stack.length % 4 == 0:
        yield ffi.opm_outer.sketch(in_place=False, C=OUTER_WIDTH, **pair)


def _around_the_template_stack(job: Job) -> Iterator[tuple[Call, int]]:
    pairs = job.length**2
    yield _layer_norm(pairs, 64), TEMPLATES
    if job.model == "multimer":
        yield _layer_norm(pairs, PAIR_WIDTH), TEMPLATES
        return
    full_calls, remainder = divmod(pairs, _POINTWISE_PAIRS_PER_CALL)
    for batch, count in ((_POINTWISE_PAIRS_PER_CALL, full_calls), (remainder, 1)):
        if batch and count:
            yield _attention(batch, 4, 1, TEMPLATES, 64), count


def _attention(batch: int, heads: int, queries: int, keys: int, width: int) -> Call:
    return ffi.attention.sketch(N=batch, H=heads, Sq=queries, Sk=keys, D=width // heads)


def _packed(rows: int, columns: int, heads: int, width: int, *, column: bool, trim: bool) -> Call:
    op = ffi.attention_packed_trim if trim else ffi.attention_packed
    batch, keys = (columns, rows) if column else (rows, columns)
    return op.sketch(
        "bias", X=rows, Y=columns, G=4, H=heads, D=width // heads, N=batch, S=keys, column=column
    )


def _layer_norm(rows: int, width: int) -> Call:
    return ffi.layer_norm.sketch(M=rows, C=width)


def _transition(rows: int, width: int, factor: int) -> Call:
    return ffi.transition.sketch(
        "keep", in_place=True, add_input=True, M=rows, C=width, H=factor * width
    )
