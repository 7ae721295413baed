"""Turns FFI calls into functions that work under `jit`, `vmap`, `grad` and sharding.

An op checks its arguments, asks `dispatch.choose` for a target, and returns `differentiable(...)`
of a forward and a backward function, each of which reaches its handler through `launch`.

Operands and results are arrays or None. Settings are hashable, and functions are defined at
module level: together they key the compilation cache of calls made outside `jit`.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.experimental.xla_metadata import set_xla_metadata

from legacy_kernels.ffi.varying import vary_like
from legacy_kernels.ops.batching import Flags, Function, call_with_rules
from legacy_kernels.ops.compatibility import explicit_sharding, reshard
from legacy_kernels.ops.sharding import shapes_of, sharded
from legacy_kernels.ops.signature import Axes, Signature
from legacy_kernels.version import __version__

Settings = tuple[tuple[str, Hashable], ...]


def launch(function: Function, signature: str, *operands: Any, **settings: Hashable) -> Any:
    """Return the tuple `function(*operands, **settings)`, computed shard by shard.

    `function` sees one shard, with the batch axes flattened into one, so it has to take every
    extent from its operands. Reshapes, padding and placeholders belong inside it, where they
    cannot disturb a sharding. signature.py describes `signature`.
    """
    return _Launch(function, Signature.parse(signature), tuple(settings.items()))(*operands)


def differentiable(
    forward: Callable[..., tuple[Sequence[Any], Any]],
    backward: Function,
    signature: str,
    *operands: Any,
    **settings: Hashable,
) -> Any:
    """Return the tuple of results of `forward`, with the gradients that `backward` gives.

    forward(*operands, wanted, **settings) returns (results, saved).
    backward(saved, cotangents, wanted, **settings) returns a gradient or None for each operand,
    in the operand's dtype.

    `wanted` says of each operand whether its gradient is. A cotangent is None if it is zero, but
    they never all are. Both functions must take any number of batch axes.
    """
    parsed = Signature.parse(signature)
    return _differentiable(forward, backward, parsed, tuple(settings.items()), *operands)


@dataclasses.dataclass(frozen=True)
class _Launch:
    function: Function
    signature: Signature
    settings: Settings
    # For each vmap that could not be folded, outermost first, the operands that it maps.
    loops: tuple[Flags, ...] = ()

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        def function_for(differentiated: Flags) -> Function:
            if any(differentiated):
                raise NotImplementedError(
                    "legacy_kernels.ops: a kernel has only first derivatives, in reverse mode. "
                    'For any others pass implementation="xla"'
                )
            return self._sharded

        return call_with_rules(function_for, self._mapped, operands)

    def _mapped(self, operands: list[Any], mapped: Flags, results: Sequence[Any]) -> Any:
        if not self.loops and (folded := self.signature.fold(operands, mapped, results)):
            return self(*folded)
        # The loop runs within each shard, so that the mapped axis may be sharded too.
        return dataclasses.replace(self, loops=(mapped, *self.loops))(*operands)

    def _sharded(self, *operands: Any) -> Any:
        arrays, tree = jax.tree.flatten(operands)
        results = jax.eval_shape(self._local, *shapes_of(operands))
        operand_axes, result_axes = self._labels(operands)
        # JAX's persistent cache does not look inside a partitioned call, so its key gets this.
        name = f"{self.function.__module__}.{self.function.__qualname__}"
        identity = repr((__version__, name, self.signature, self.settings, self.loops, str(tree)))
        with set_xla_metadata(legacy_kernels=hashlib.sha256(identity.encode()).hexdigest()):
            flat_results = sharded(
                lambda *shards: jax.tree.leaves(self._local(*jax.tree.unflatten(tree, shards))),
                arrays,
                [axes for axes, x in zip(operand_axes, operands, strict=True) if x is not None],
                [axes for axes, x in zip(result_axes, results, strict=True) if x is not None],
            )
        return jax.tree.unflatten(jax.tree.structure(results), flat_results)

    def _labels(self, operands: Sequence[Any]) -> tuple[list[Axes], list[Axes]]:
        if not self.loops:
            return self.signature.labels(operands)
        name, mapped = f"loop{len(self.loops)}", self.loops[0]
        elements = [
            jax.ShapeDtypeStruct(x.shape[1:], x.dtype) if is_mapped else x
            for x, is_mapped in zip(operands, mapped, strict=True)
        ]
        operand_axes, result_axes = self._body()._labels(elements)
        return (
            [(name,) * flag + axes for axes, flag in zip(operand_axes, mapped, strict=True)],
            [(name, *axes) for axes in result_axes],
        )

    def _local(self, *operands: Any) -> Any:
        if not self.loops:
            results = self.function(*self.signature.flatten(operands), **dict(self.settings))
            return self.signature.unflatten(results, operands)

        def step(own: dict[int, jax.Array]) -> Any:
            return self._body()._local(*(own.get(i, x) for i, x in enumerate(operands)))

        return jax.lax.map(step, {i: x for i, x in enumerate(operands) if self.loops[0][i]})

    def _body(self) -> "_Launch":
        return dataclasses.replace(self, loops=self.loops[1:])


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _differentiable(
    forward: Callable[..., tuple[Sequence[Any], Any]],
    backward: Function,
    signature: Signature,
    settings: Settings,
    *operands: Any,
) -> tuple[Any, ...]:
    # Each differentiation gets a custom_vjp of its own. One kept in a cached trace would remember
    # only the latest structure of what it saves, and so drop gradients that an earlier use wants.
    def function_for(wanted: Flags) -> Function:
        options: dict[str, Any] = {"wanted": wanted, **dict(settings)}
        return _with_vjp(
            functools.partial(forward, **options), functools.partial(backward, **options), wanted
        )

    def folded_call(operands: list[Any], mapped: Flags, results: Sequence[Any]) -> Any:
        folded = signature.fold(operands, mapped, results)
        return folded and _differentiable(forward, backward, signature, settings, *folded)

    # Under shard_map, the transpose of this cast sums a replicated parameter's gradient.
    return call_with_rules(function_for, folded_call, vary_like(operands, operands))


def _with_vjp(forward: Function, backward: Function, wanted: Flags) -> Function:
    shardings: list[Any] = []

    def plain(*operands: Any) -> tuple[Any, ...]:
        return tuple(forward(*operands)[0])

    def saving(*primals: Any) -> tuple[tuple[Any, ...], Any]:
        operands = [None if x is None else x.value for x in primals]
        shardings[:] = [None if x is None else explicit_sharding(x) for x in operands]
        results, saved = forward(*operands)
        return tuple(results), saved

    def gradients(saved: Any, cotangents: Any) -> tuple[Any, ...]:
        given = [None if isinstance(x, SymbolicZero) else x for x in cotangents]
        if all(x is None for x in given):
            return (None,) * len(wanted)
        return tuple(
            reshard(x, sharding) if is_wanted and x is not None else None
            for x, is_wanted, sharding in zip(
                backward(saved, given), wanted, shardings, strict=True
            )
        )

    if not any(wanted):
        return plain
    function = jax.custom_vjp(plain)
    function.defvjp(saving, gradients, symbolic_zeros=True)
    return function
