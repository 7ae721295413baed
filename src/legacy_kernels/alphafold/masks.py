"""A stack's masks in the forms that the kernels read, worked out once for all its blocks."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Keys(NamedTuple):
    """Which keys attention sees, as `attention_packed_trim` takes them."""

    mask: Array  # uint8 [batch rows, keys]
    limits: Array  # [batch rows + 1]: one past each row's last live key, then the largest

    @classmethod
    def of(cls, mask: Array) -> "Keys":
        ends = jnp.arange(1, mask.shape[1] + 1, dtype=jnp.int32)
        limits = jnp.max(jnp.where(mask > 0, ends, 0), axis=1, initial=0)
        return cls((mask > 0).astype(jnp.uint8), jnp.append(limits, limits.max(initial=0)))


class Grid(NamedTuple):
    """The masks of the MSA or of the pair."""

    keep: Array  # float16 [rows * residues]: 0 only in dead rows and at padded residues
    along_rows: Keys
    along_columns: Keys

    @classmethod
    def of(cls, mask: Array, live_residues: Array) -> "Grid":
        keep = jnp.outer(live_rows(mask), live_residues).ravel().astype(jnp.float16)
        return cls(keep, Keys.of(mask), Keys.of(mask.T))

    @property
    def mask(self) -> Array:
        """uint8 [rows, residues]."""
        return self.along_rows.mask

    def first(self, rows: int) -> "Grid":
        """Leave out the rows after these, which must be dead."""
        mask, row_limits = self.mask[:rows], self.along_rows.limits
        along_rows = Keys(mask, jnp.append(row_limits[:rows], row_limits[-1]))
        along_columns = self.along_columns._replace(mask=self.along_columns.mask[:, :rows])
        return Grid(self.keep[: mask.size], along_rows, along_columns)


class Masks(NamedTuple):
    msa: Grid
    pair: Grid  # whose mask is the outer product of the residues', and so equals its `keep`
    sequences_per_pair: Array  # float32 [residues, residues]: the rows that cover both residues

    @classmethod
    def of(cls, msa_mask: Array, pair_mask: Array) -> "Masks":
        residues = live_rows(pair_mask)
        sequences = jnp.matmul(msa_mask.T, msa_mask, preferred_element_type=jnp.float32)
        return cls(Grid.of(msa_mask, residues), Grid.of(pair_mask, residues), sequences)


def live_rows(mask: Array) -> Array:
    return jnp.any(mask > 0, axis=1)
