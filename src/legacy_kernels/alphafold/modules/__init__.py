"""The modules of an Evoformer block, numbered as in the supplement of Jumper et al. 2021.

A module is built from one block's float32 parameters. Building works out the scales that keep
float16 in range, and copies no matrix, because every block's results are kept. Calling it casts the
weights and returns the array that it updates: with `add` the sum of the input and the update, which
is written over the input, and otherwise the update alone. Activations are float16 and sums float32.

`update` is the same update in a form that can be differentiated.

Dead MSA rows and padded residues get finite values that mean nothing.
"""

from legacy_kernels.alphafold.modules.attention import (
    AxialAttention,
    ColumnAttention,
    GlobalColumnAttention,
    RowAttention,
    TriangleAttention,
)
from legacy_kernels.alphafold.modules.base import Activations, Module, Parameters
from legacy_kernels.alphafold.modules.outer_product import OuterProductMean
from legacy_kernels.alphafold.modules.transition import MsaTransition, PairTransition, Transition
from legacy_kernels.alphafold.modules.triangle import TriangleMultiplication

__all__ = [
    "Activations",
    "AxialAttention",
    "ColumnAttention",
    "GlobalColumnAttention",
    "Module",
    "MsaTransition",
    "OuterProductMean",
    "PairTransition",
    "Parameters",
    "RowAttention",
    "Transition",
    "TriangleAttention",
    "TriangleMultiplication",
]
