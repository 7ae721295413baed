"""The arrays that are live while each kind of layer runs, at that layer's fullest moment.

They follow the clients' model code, and XLA's buffer assignment for it: which steps are fused,
which are chunked, and which copies a loop keeps. benchmarks/memory.py holds the sums against XLA's.
"""

import dataclasses
from collections.abc import Iterator

from legacy_kernels.alphafold.arrays import FLOAT, HALF, Array
from legacy_kernels.alphafold.job import (
    FEW_ROWS,
    MSA_HEADS,
    MSA_WIDTH,
    OUTER_WIDTH,
    PAIR_WIDTH,
    TEMPLATES,
    TRIANGLE_HEADS,
    Job,
    Stack,
)

# With kernels a client sizes its chunks to a budget. Without, it takes so many rows at a time.
_OLDER_CHUNK_BYTES = 256 << 20
_NEWER_CHUNK_BYTES = 512 << 20
_SUBBATCH_ROWS = 4
_OUTER_CHUNK_ROWS = 128
# XLA copies a float16 product's operand to make its rows a multiple of this.
_PRODUCT_ALIGNMENT = 8

Layers = Iterator[tuple[str, list[Array]]]


def live_arrays(job: Job, stack: Stack, *, kernels: bool) -> Layers:
    """Yield each kind of layer in a stack, with every activation that is live during it."""
    flavour = _Plain if not kernels else _OlderKernels if job.client == "older" else _NewerKernels
    block = flavour(job, stack)
    layers = {}
    if stack.msa_rows:
        layers["MSA row attention"] = block.row_attention()
        layers["MSA column attention"] = block.column_attention()
        layers["MSA transition"] = block.msa_transition()
        layers["outer product mean"] = block.outer_product_mean()
    layers["triangle multiplication"] = block.triangle_multiplication()
    layers["triangle attention"] = block.triangle_attention()
    layers["pair transition"] = block.pair_transition()
    carried = block.carried()
    for name, own in layers.items():
        yield name, carried + own


@dataclasses.dataclass(frozen=True)
class _Block:
    """What all three ways of running a block share."""

    job: Job
    stack: Stack

    def pair(self, name: str, element_bytes: int = HALF, *, times: int = 1) -> Array:
        stack = self.stack
        return Array(name, (stack.length, stack.length, times * stack.pair_width), element_bytes)

    def msa(self, name: str, element_bytes: int = HALF, *, times: int = 1) -> Array:
        stack = self.stack
        return Array(name, (stack.msa_rows, stack.length, times * stack.msa_width), element_bytes)

    def bias(self, heads: int) -> Array:
        return Array("pair bias", (heads, self.stack.length, self.stack.length), HALF)

    def outer_factors(self, name: str, count: int, element_bytes: int = HALF) -> Array:
        shape = (count, self.stack.msa_rows, self.stack.length, OUTER_WIDTH)
        return Array(name, shape, element_bytes)

    def outer_chunk(self, name: str, rows: int, width: int = OUTER_WIDTH**2) -> Array:
        return Array(name, (min(rows, self.stack.length), self.stack.length, width), FLOAT)

    def carried(self) -> list[Array]:
        """The stack's representations, and those that wait for a later stack."""
        job, length = self.job, self.job.length
        if self.stack.name != "template":
            arrays = [self.pair("pair representation"), self.msa("MSA representation")]
            if self.stack.name == "extra MSA" and job.templates and job.model == "monomer":
                arrays.append(Array("Evoformer's MSA", (job.msa_depth, length, MSA_WIDTH), HALF))
            return arrays
        arrays = [
            self.pair("template representation"),
            Array("pair representation", (length, length, PAIR_WIDTH), HALF),
        ]
        if job.model == "monomer":
            return [*arrays, self.pair("embedded templates", times=TEMPLATES)]
        return [
            *arrays,
            Array("normed pair representation", (length, length, PAIR_WIDTH), HALF),
            self.pair("sum of templates, and its zeros", times=2),
            Array("extra MSA", (job.extra_msa_depth, length, 64), HALF),
        ]


class _OlderKernels(_Block):
    """Attention, the norms and the gated projection are kernels, and XLA does all between them."""

    def row_attention(self) -> list[Array]:
        return [*self._msa_attention(), self.bias(MSA_HEADS)]

    def column_attention(self) -> list[Array]:
        if self.stack.name == "extra MSA":  # global attention, which no kernel serves
            return [self.msa("normed MSA"), self.msa("update")]
        rows = self.stack.msa_rows
        return [*self._msa_attention(), Array("zero bias", (MSA_HEADS, rows, rows), HALF)]

    def msa_transition(self) -> list[Array]:
        return self._transition(self.msa("normed MSA"))

    def outer_product_mean(self) -> list[Array]:
        return [
            self.outer_factors("left and right factors", 2),
            self.outer_chunk("chunk of outer products", _OUTER_CHUNK_ROWS),
            self.outer_chunk("the chunk, transposed", _OUTER_CHUNK_ROWS),
            self.pair("float32 update", FLOAT),
        ]

    def triangle_multiplication(self) -> list[Array]:
        factors = self.pair("left and right factors", times=2)
        return [*self._pair_inputs(), factors, self.pair("float32 product", FLOAT)]

    def triangle_attention(self) -> list[Array]:
        projected = self.pair("queries, keys and values", times=3)
        return [*self._pair_inputs(), projected, self.pair("result"), self.bias(TRIANGLE_HEADS)]

    def pair_transition(self) -> list[Array]:
        return self._transition(self.pair("normed pair"))

    def _msa_attention(self) -> list[Array]:
        projected = self.msa("queries, keys and values", times=3)
        return [self.msa("normed MSA"), projected, self.msa("result")]

    def _pair_inputs(self) -> list[Array]:
        arrays = [self.pair("normed pair")]
        if self.job.model == "multimer" and self.stack.msa_rows:
            arrays.append(self.pair("pair as MSA row attention reads it"))
        return arrays

    def _transition(self, normed: Array) -> list[Array]:
        rows, length, width = normed.shape
        hidden = Array("hidden layer", (rows, length, self.stack.transition_factor * width), HALF)
        chunk = _chunk(hidden, _OLDER_CHUNK_BYTES)
        arrays = [normed, dataclasses.replace(normed, name="update"), chunk]
        if chunk.shape[0] * length % _PRODUCT_ALIGNMENT:
            arrays.append(dataclasses.replace(chunk, name="the chunk, padded"))
        return arrays


class _NewerKernels(_Block):
    """Whole layers are kernels, which add their updates in place."""

    def carried(self) -> list[Array]:
        arrays = super().carried()
        if self.stack.name == "Evoformer":
            # The kernels take weights as [out, in], and XLA transposes all blocks' at once.
            of_a_block = 4 * MSA_WIDTH**2 + (4 + 8 + 14) * PAIR_WIDTH**2
            arrays.append(Array("transposed weights", (self.stack.blocks, of_a_block), FLOAT))
        return arrays

    def row_attention(self) -> list[Array]:
        return [*self._msa_attention(), self.bias(MSA_HEADS)]

    def column_attention(self) -> list[Array]:
        if self.stack.name == "extra MSA":  # global attention, which no kernel serves
            gates = _chunk(self.msa("gates", times=4), _NEWER_CHUNK_BYTES)
            return [self.msa("normed MSA"), self.msa("update"), gates]
        rows = self.stack.msa_rows
        return [*self._msa_attention(), Array("zero bias", (MSA_HEADS, rows, rows), HALF)]

    def msa_transition(self) -> list[Array]:
        return []

    def outer_product_mean(self) -> list[Array]:
        rows, length = self.stack.msa_rows, self.stack.length
        factors = self.outer_factors("left and right factors", 3)
        if rows <= FEW_ROWS:
            shape = (rows * OUTER_WIDTH, length, PAIR_WIDTH)
            return [factors, *_wide_and_narrow("right factor times the weights", shape)]
        products = self.outer_chunk("outer products", length)
        return [factors, _chunk(products, _NEWER_CHUNK_BYTES), self.pair("float32 update", FLOAT)]

    def triangle_multiplication(self) -> list[Array]:
        return [self.pair("left and right factors", times=2), self.pair("float32 product", FLOAT)]

    def triangle_attention(self) -> list[Array]:
        projected = self.pair("queries, keys, values and gates", times=4)
        return [projected, self.pair("result"), self.bias(TRIANGLE_HEADS)]

    def pair_transition(self) -> list[Array]:
        return []

    def _msa_attention(self) -> list[Array]:
        return [self.msa("queries, keys, values and gates", times=4), self.msa("result")]


class _Plain(_Block):
    """Either client without kernels. It computes in bfloat16, which these cards cannot multiply, so
    XLA widens each product's operands and result to float32. Attention is chunked by four rows."""

    def carried(self) -> list[Array]:
        arrays = super().carried()
        if self.stack.msa_rows:
            arrays.append(self.pair("zeros that start each chunked update"))
        return arrays

    def row_attention(self) -> list[Array]:
        inputs = [self.msa("normed MSA"), self.msa("update, and its zeros", times=2)]
        return [*inputs, *self._scores(self.stack.length, MSA_HEADS), self.bias(MSA_HEADS)]

    def column_attention(self) -> list[Array]:
        updates = self.msa("updates of both attentions, and their zeros", times=3)
        if self.stack.name == "extra MSA":
            return [updates, self.msa("float32 sum", FLOAT)]
        return [updates, self.msa("normed MSA"), *self._scores(self.stack.msa_rows, MSA_HEADS)]

    def msa_transition(self) -> list[Array]:
        return [self.msa("float32 sum", FLOAT), self.msa("update")]

    def outer_product_mean(self) -> list[Array]:
        return [
            self.outer_factors("left and right factors", 2),
            self.outer_factors("float32 right factor", 1, FLOAT),
            self.outer_chunk("chunk of outer products", _OUTER_CHUNK_ROWS),
            self.pair("update"),
        ]

    def triangle_multiplication(self) -> list[Array]:
        return [
            self.pair("earlier update, not yet added"),
            self.pair("float32 normed pair", FLOAT),
            self.pair("float32 projections", FLOAT, times=2),
            self.pair("gates", times=2),
        ]

    def triangle_attention(self) -> list[Array]:
        inputs = [self.pair("float32 sum", FLOAT), self.pair("normed pair"), self.pair("update")]
        return [
            *inputs,
            *self._scores(self.stack.length, TRIANGLE_HEADS),
            self.bias(TRIANGLE_HEADS),
        ]

    def pair_transition(self) -> list[Array]:
        return [self.pair("float32 sum", FLOAT), self.pair("normed pair"), self.pair("update")]

    def _scores(self, keys: int, heads: int) -> list[Array]:
        return _wide_and_narrow("chunk of scores", (_SUBBATCH_ROWS, heads, keys, keys))


def _wide_and_narrow(name: str, shape: tuple[int, ...]) -> list[Array]:
    return [Array(f"float32 {name}", shape, FLOAT), Array(name, shape, HALF)]


def _chunk(whole: Array, budget_bytes: int) -> Array:
    """The client takes as many whole rows as its budget holds, but no fewer than a subbatch."""
    rows, *row_shape = whole.shape
    fitting = max(_SUBBATCH_ROWS, budget_bytes // (whole.bytes // rows))
    return Array(f"chunk of {whole.name}", (min(rows, fitting), *row_shape), whole.element_bytes)
