"""What the modules share: their interface, and their parameters."""

import abc
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.alphafold.masks import Masks

NORM_EPSILON = 1e-5
# Half of float16's range, which leaves room for rounding.
SAFE_MAGNITUDE = 2.0**15

_LEAST_BOUND = 1e-15  # keeps a channel of zeros from dividing by zero


class Activations(NamedTuple):
    """Inside a module, one card's share of each."""

    msa: Array  # [rows, residues, channels], with no rows in a template stack
    pair: Array  # [residues, residues, channels]


class Norm(NamedTuple):
    scale: Array
    offset: Array

    @classmethod
    def unit(cls, width: int) -> "Norm":
        return cls(jnp.ones(width, jnp.float32), jnp.zeros(width, jnp.float32))

    def __call__(self, target: ffi.Target, x: Array) -> Array:
        (out,) = ffi.layer_norm(target, flat(x), *self, eps=NORM_EPSILON)
        return jnp.reshape(out, x.shape)


class Linear(NamedTuple):
    """A layer whose weights are scaled only when they are cast, so that no copy is kept."""

    weights: Array  # [inputs, outputs]
    bias: Array
    input_scale: Array | None = None
    output_scale: Array | None = None

    @classmethod
    def unbiased(cls, weights: Array) -> "Linear":
        return cls(weights, jnp.zeros(weights.shape[1]))

    def absorb(self, norm: Norm) -> "Linear":
        """Return the layer that gives the same outputs after a unit norm."""
        # No dot: a newer card would round its float32 operands to TF32.
        shift = jnp.sum(norm.offset[:, None] * self.weights, axis=0)
        return Linear(self.weights, self.bias + shift, norm.scale)

    def bound(self) -> Array:
        """Bound each output after a unit norm, whose rows are no longer than sqrt(inputs)."""
        reach = math.sqrt(len(self.weights)) * jnp.linalg.norm(self.matrix(), axis=0)
        return jnp.maximum(reach + jnp.abs(self.bias), _LEAST_BOUND)

    def scaled(self, factors: Array) -> "Linear":
        whole = factors if self.output_scale is None else factors * self.output_scale
        return self._replace(bias=self.bias * factors, output_scale=whole)

    def beside(self, *others: "Linear") -> "Linear":
        """Join layers that share their norm, if any, before their outputs are scaled."""
        weights, biases, *_ = zip(self, *others, strict=True)
        return Linear(jnp.hstack(weights), jnp.hstack(biases), self.input_scale)

    def matrix(self) -> Array:
        rows = 1 if self.input_scale is None else self.input_scale[:, None]
        return rows * self.weights * (1 if self.output_scale is None else self.output_scale)

    def __call__(self, x: Array) -> Array:
        """Apply it with cuBLAS in float16."""
        return jnp.matmul(half(x), half(self.matrix())) + half(self.bias)

    def transposed_half(self) -> tuple[Array, Array]:
        """Return the weights as [outputs, inputs], and the bias, as the kernels read them."""
        return half(self.matrix().T), half(self.bias)


class Parameters(dict[str, Array]):
    """AlphaFold's parameters, by paths such as "attention/query_w"."""

    def __missing__(self, path: str) -> Array:
        raise ffi.RefusedCall(f"the parameter {path} is missing")

    @classmethod
    def under(cls, scope: str, arrays: Mapping[str, Array]) -> "Parameters":
        prefix = f"{scope}/"
        inside = (path for path in arrays if path.startswith(prefix))
        return cls({path.removeprefix(prefix): arrays[path] for path in inside})

    def norm(self, scope: str) -> Norm:
        return Norm(self[f"{scope}/scale"], self[f"{scope}/offset"])

    def linear(self, scope: str) -> Linear:
        return Linear(self[f"{scope}/weights"], self[f"{scope}/bias"])


class Module(abc.ABC):
    """A pytree of its attributes, so that all blocks are built at once and then scanned."""

    updates: ClassVar[Literal["msa", "pair"]]
    reads: ClassVar[tuple[str, ...]]

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    @property
    def target(self) -> ffi.Target:
        return self.layout.target

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[list[Any], Any]:
        settings = {name: x for name, x in vars(self).items() if isinstance(x, int | Layout)}
        arrays = {name: x for name, x in vars(self).items() if name not in settings}
        return [arrays], tuple(settings.items())

    @classmethod
    def tree_unflatten(cls, settings: Any, children: list[Any]) -> "Module":
        module = object.__new__(cls)
        vars(module).update(settings, **children[0])
        return module

    @abc.abstractmethod
    def __call__(self, state: Activations, masks: Masks, *, add: bool) -> Array: ...

    @abc.abstractmethod
    def update(self, state: Activations, masks: Masks) -> Array:
        """Return the update alone, more slowly, in a form that JAX can differentiate."""


def half(array: Array) -> Array:
    return array.astype(jnp.float16)


def flat(array: Array) -> Array:
    """Return [positions, channels]."""
    return array.reshape(-1, array.shape[-1])
