"""The rotary position embedding of `legacy_kernels.ops`, in both directions."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from legacy_kernels.ffi.arguments import Array
from legacy_kernels.ffi.benchmark import Case, Sizes
from legacy_kernels.ffi.call import Call
from legacy_kernels.ffi.formulas import (
    in_float64,
    namespace,
)
from legacy_kernels.ffi.op import Work, define
from legacy_kernels.ffi.problem import DTYPES, Random, flags_label


@in_float64
def reference(
    query: Array,
    key: Array,
    cos: Array,
    sin: Array,
    offsets: Array,
    *,
    interleaved: bool,
    transposed: bool,
) -> tuple[Array, Array | None]:
    """Each pair is a complex number, which the tables multiply."""
    table = cos + (-1j if transposed else 1j) * sin
    positions = offsets.astype(np.int64)[:, None, None] + np.arange(query.shape[2])[:, None]
    known = (positions >= 0) & (positions < table.shape[1])
    turns = np.where(known, np.take_along_axis(table, positions * known, 1), np.nan)
    half = query.shape[-1] // 2
    real, imaginary = np.s_[0::2, 1::2] if interleaved else np.s_[:half, half:]

    def turned(heads: Array) -> Array:
        out = heads.copy()
        pairs = (out[..., real] + 1j * out[..., imaginary]) * turns[:, None, :, None]
        out[..., real], out[..., imaginary] = pairs.real, pairs.imag
        return out

    return turned(query), None if key.ndim == 1 else turned(key)


def plain(*operands: Any, interleaved: bool, transposed: bool) -> tuple[Any, Any]:
    """With one group and a key, as every benchmark has."""
    query, key, *tables, offsets = operands
    jnp = namespace(query)
    cos, sin = (table[0, offsets[0] + jnp.arange(query.shape[2]), None] for table in tables)
    sin = -sin if transposed else sin

    def turned(x: Any) -> Any:
        a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else jnp.split(x, 2, -1)
        pairs = jnp.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
        return pairs.reshape(x.shape).astype(x.dtype)

    return turned(query), turned(key)


@dataclasses.dataclass(frozen=True)
class Rope:
    """Heads after the sequence axis, or before it. Each group has an offset of its own."""

    kernel: ClassVar[str] = "rope"
    batch: int
    length: int
    heads: int
    key_heads: int
    head_dim: int
    dtype: str = "fp16"
    interleaved: bool = False
    transposed: bool = False
    heads_first: bool = False
    groups: int = 1
    narrow_tables: bool = False  # of the heads' dtype, and not float32

    def label(self) -> str:
        batch = f"{self.groups}x" * (self.groups != 1) + str(self.batch)
        shape = f"N={batch} S={self.length} H={self.heads}+{self.key_heads} D={self.head_dim}"
        flags = flags_label(pairs=self.interleaved, bwd=self.transposed, HS=self.heads_first)
        return f"{shape} {self.dtype}{flags}{flags_label(narrow=self.narrow_tables)}"

    def call(self) -> Call:
        random = Random(self)
        most_offset = 5
        angles = random.normal((1, self.length + most_offset, self.head_dim // 2), 3, 0, np.float64)
        table_dtype = DTYPES[self.dtype if self.narrow_tables else "fp32"]
        return rope.bind(
            self._heads(random, self.heads),
            self._heads(random, self.key_heads) if self.key_heads else None,
            *(np.cos(angles).astype(table_dtype), np.sin(angles).astype(table_dtype)),
            random.integers((self.groups,), 1, most_offset).astype(np.int32),
            want=["key_out"] * bool(self.key_heads),
            interleaved=self.interleaved,
            transposed=self.transposed,
        ).filled()

    def _heads(self, random: Random, heads: int) -> Array:
        outer, inner = (self.batch * heads, 1) if self.heads_first else (self.batch, heads)
        shape = self.groups, outer, self.length, inner, self.head_dim
        return random.normal(shape, dtype=DTYPES[self.dtype])


def _benchmarks(sizes: Sizes) -> list[Case]:
    problems = {
        "ESM-2 650M": Rope(sizes.language_batch, sizes.length, 20, 20, 64),
        "grouped heads": Rope(sizes.language_batch, sizes.length, 32, 8, 128, interleaved=True),
    }
    return [Case(role, problem, "A Ak", "batch", 2) for role, problem in problems.items()]


rope = define(
    "rope",
    "query:T[G,A,S,H,D] key:T[G,Ak,S,Hk,D]? cos:T[Gt,P,D/2] sin:T[Gt,P,D/2] offsets:i32[Go]",
    "query_out:T[G,A,S,H,D] key_out:T[G,Ak,S,Hk,D]?",
    attributes={"interleaved": bool, "transposed": bool},
    work=lambda a: Work(3 * a.G * a.S * (a.A * a.H + a.Ak * a.Hk) * a.D, a.D, a.S, a.D, a.G),
    uses_tensor_cores=False,
    reference=reference,
    plain=plain,
    example=Rope(2, 21, 3, 2, 16, groups=3),
    cases=[
        problem
        for dtype in DTYPES
        for problem in (
            Rope(2, 21, 7, 2, 64, dtype),
            Rope(2, 21, 3, 0, 40, dtype, interleaved=True, transposed=True, heads_first=True),
            Rope(1, 21, 3, 1, 6, dtype, groups=2, narrow_tables=True),
        )
    ],
    full_card_cases=[Rope(2, 1021, 32, 8, 128)],
    benchmarks=_benchmarks,
)
