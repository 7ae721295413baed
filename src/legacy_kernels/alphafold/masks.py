"""A stack's masks in the forms that the kernels read, worked out once for all its blocks."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from legacy_kernels.alphafold.layout import SHARED_AXIS, Layout


class Lines(NamedTuple):
    """The masks of all the rows, or of all the columns, of the MSA or the pair."""

    keys: Array  # uint8 [lines, positions]: which ones attention sees
    ends: Array  # [lines]: one past each line's last live key
    is_live: Array  # float16 [lines]

    @classmethod
    def of(cls, mask: Array, is_live: Array) -> "Lines":
        places = jnp.arange(1, mask.shape[1] + 1, dtype=jnp.int32)
        ends = jnp.max(jnp.where(mask > 0, places, 0), axis=1, initial=0)
        return cls((mask > 0).astype(jnp.uint8), ends, is_live.astype(jnp.float16))


class Strip(NamedTuple):
    """The masks of some lines, as `attention_packed_trim` and the projections take them."""

    keys: Array
    limits: Array
    keep: Array


class Grid(NamedTuple):
    """The masks of the MSA or of the pair."""

    keep: Array  # float16, for each position on this card: 0 in dead rows and at padded residues
    rows: Lines
    columns: Lines

    @classmethod
    def of(cls, layout: Layout, kind: str, mask: Array, live_residues: Array) -> "Grid":
        rows, columns = Lines.of(mask, live_rows(mask)), Lines.of(mask.T, live_residues)
        keep = layout.share(jnp.outer(rows.is_live, columns.is_live), SHARED_AXIS[kind])
        return cls(keep.ravel(), rows, columns)

    def strip(self, cut: Callable[[Array], Array], *, column: bool) -> Strip:
        lines = self.columns if column else self.rows
        keys, ends, is_live = map(cut, lines)
        sides = (self.rows.is_live, is_live) if column else (is_live, self.columns.is_live)
        keep = self.keep if keys.shape == lines.keys.shape else jnp.outer(*sides).ravel()
        return Strip(keys, jnp.append(ends, lines.ends.max()), keep)


class Masks(NamedTuple):
    msa: Grid
    pair: Grid  # whose mask is the outer product of the residues', and so equals its `keep`
    msa_mask: Array  # float16, for each of the MSA's positions on this card
    sequences_per_pair: Array  # float32, shaped like the pair: the rows that cover both residues

    @classmethod
    def of(cls, layout: Layout, msa_mask: Array, residues: Array) -> "Masks":
        own = layout.share(msa_mask, SHARED_AXIS["msa"])
        return cls(
            Grid.of(layout, "msa", msa_mask, residues),
            Grid.of(layout, "pair", jnp.outer(residues, residues), residues),
            own.ravel(),
            jnp.matmul(own.T, msa_mask, preferred_element_type=jnp.float32),
        )


def live_rows(mask: Array) -> Array:
    return jnp.any(mask > 0, axis=1)
