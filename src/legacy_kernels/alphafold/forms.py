"""The sizes into which a fused pass cuts its arrays, for the pass and its estimate alike."""

import math

from legacy_kernels.alphafold.job import OUTER_WIDTH
from legacy_kernels.hardware.cards import ceil_div, round_up

# The forms of a pass, from the fastest to the leanest.
STRIPS = (1, 2, 4, 8, 16)
# The kernels take at most 2**29 pairs.
LONGEST = 23_000
MOST_CARDS = 16
# Up to here the outer product needs no array of its own.
FEW_ROWS = 32

# cuBLAS's tensor-core kernels and our attention's fast one need rows of 16 bytes.
_ALIGNMENT = 8
_NARROWEST_GROUP = 32  # channels that the triangle's projection kernel can make
# The whole outer product is eight times the pair.
_LEAST_OUTER_STRIPS = 4
# Row attention holds this many arrays of the MSA's size, so that much memory is needed anyway.
_MSA_COPIES = 5
MOST_ELEMENTS = 2**31 - 1  # in one of cuBLAS's matrices


def padded_length(length: int, strips: int, cards: int) -> int:
    return round_up(length, math.lcm(_ALIGNMENT, strips * cards))


def padded_depth(rows: int, strips: int, cards: int) -> int:
    return round_up(rows, math.lcm(_ALIGNMENT if rows >= _ALIGNMENT else 1, strips * cards))


def channel_groups(channels: int, strips: int) -> int:
    """Return in how many turns the triangle product takes its channels."""
    return math.gcd(strips, channels // _NARROWEST_GROUP)


def outer_product_rows(msa_shape: tuple[int, ...], strips: int, cards: int) -> int:
    """Return how many of the pair's rows the outer product makes at a time, from a card's MSA."""
    rows, residues, width = msa_shape
    row_elements = cards * residues * OUTER_WIDTH**2
    is_small = strips == 1 and row_elements <= _MSA_COPIES * rows * width
    count = 1 if is_small else max(strips, _LEAST_OUTER_STRIPS)
    return min(ceil_div(residues, count), MOST_ELEMENTS // row_elements)
