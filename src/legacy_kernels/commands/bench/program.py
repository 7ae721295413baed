"""One compiled program that makes a call once for each of several sets of inputs.

Each call has inputs of its own and returns its results, so XLA can neither merge calls nor drop
one. The results of one run are donated to the next. A run therefore allocates no result, and an op
that works in place needs no copy of its operand.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from legacy_kernels.commands.bench.contenders import Contender
from legacy_kernels.commands.bench.inputs import Inputs

_COPY = re.compile(r"= \w+\[([0-9,]*)\]\S* copy\(")


class Program:
    def __init__(self, contender: Contender, inputs: Inputs, calls: int, device: Any) -> None:
        self.calls = calls
        self._contender = contender
        self._own: list[dict[int, jax.Array]] = []
        self._results: list[list[Any]] = []
        shapes = None
        for seed in range(calls):
            operands = contender.prepare(inputs.draw(seed))
            shapes = shapes or jax.eval_shape(contender.function, *operands)
            taken_over = {result: operands[index] for index, result in contender.aliases.items()}
            self._results.append(
                [
                    taken_over[index] if index in taken_over else _buffer(shape, device)
                    for index, shape in enumerate(shapes)
                ]
            )
            kept = {i: each for i, each in enumerate(operands) if i not in contender.aliases}
            self._own.append({i: each for i, each in kept.items() if not inputs.is_shared(i)})
        self._shared = {i: each for i, each in kept.items() if inputs.is_shared(i)}
        make_calls = functools.partial(_make_calls, contender)
        jitted = jax.jit(make_calls, donate_argnums=0, keep_unused=True)
        self._compiled = jitted.lower(self._results, self._own, self._shared).compile()

    def enqueue(self) -> None:
        self._results = self._compiled(self._results, self._own, self._shared)

    def wait(self) -> None:
        # A program's results are ready together, and each wait takes time.
        jax.tree.leaves(self._results[-1])[0].block_until_ready()

    def results(self, seed: int) -> Sequence[jax.Array | None]:
        """What the latest run made of `Inputs.draw(seed)`."""
        return self._contender.restore(self._results[seed])

    def temporary_bytes(self) -> int | None:
        """What XLA sets aside for intermediate arrays. The calls use it in turn."""
        analysis = self._compiled.memory_analysis()
        return None if analysis is None else int(analysis.temp_size_in_bytes)

    def peak_bytes(self) -> int | None:
        """One call's operands, results and intermediate arrays."""
        arrays = jax.tree.leaves((self._results[0], self._own[0], self._shared))
        temporary = self.temporary_bytes()
        return None if temporary is None else temporary + sum(each.nbytes for each in arrays)

    def copies(self) -> int:
        """Count the copies of results, or of operands that become them, around FFI calls."""
        if not self._contender.is_ffi:
            return 0
        shapes = {",".join(map(str, each.shape)) for each in self._results[0] if each.size > 1}
        return sum(shape in shapes for shape in _COPY.findall(self._compiled.as_text() or ""))


# Not a method: JAX's caches would keep the program's arrays on the device.
def _make_calls(contender: Contender, old: Any, own: Any, shared: Any) -> list[list[Any]]:
    results: list[list[Any]] = []
    for old_results, own_operands in zip(old, own, strict=True):
        in_place = {index: old_results[result] for index, result in contender.aliases.items()}
        operands = {**shared, **own_operands, **in_place}
        if results and not contender.is_ffi:
            # Otherwise XLA could interleave the calls, or join products that share a weight.
            results[-1], operands = jax.lax.optimization_barrier((results[-1], operands))
            shared = {index: operands[index] for index in shared}
        results.append(list(contender.function(*map(operands.get, sorted(operands)))))
    return results


def _buffer(shape: jax.ShapeDtypeStruct | None, device: Any) -> jax.Array | None:
    # NaN, so that an element that is never written fails the check.
    return None if shape is None else jnp.full(shape.shape, jnp.nan, shape.dtype, device=device)
