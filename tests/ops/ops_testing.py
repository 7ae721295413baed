"""What the tests of `legacy_kernels.ops` share."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from legacy_kernels import emulator, registry
from legacy_kernels.check.backend import Backend
from legacy_kernels.ffi.accuracy import Kind, measure

# For tests to which the generation makes no difference.
EMULATED = Backend(75)


def normal(seed, *shape, mean=0, spread=1.0, dtype=np.float16):
    return np.random.default_rng(seed).normal(mean, spread, shape).astype(dtype)


def flags(seed, *shape):
    return np.random.default_rng(seed).random(shape) < 0.8


def widened(arrays):
    return jax.tree.map(lambda x: x.astype(np.float32) if is_float(x) else x, arrays)


def is_float(array):
    return jnp.issubdtype(array.dtype, jnp.floating)


def assert_near(actual, expected, kind=Kind.GRADIENT):
    """Holds each array to the float16 limits of `legacy-kernels check`."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for index, (one, other) in enumerate(
        zip(*map(jax.tree.leaves, (actual, expected)), strict=True)
    ):
        accuracy = measure([np.asarray(one)], [np.asarray(other, np.float64)], [kind])
        assert accuracy.passed, f"array {index} has relative L2 error {accuracy.error:.2e}"


def assert_within(actual, expected, limit=1e-5):
    """Holds each array to a relative L2 error, by default one that needs float32."""
    for array, answer in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        array, answer = np.asarray(array, np.float64), np.asarray(answer, np.float64)
        assert array.shape == answer.shape
        assert np.linalg.norm(array - answer) <= limit * np.linalg.norm(answer)


@contextlib.contextmanager
def calling(backend, **calls):
    """Runs the ops on the backend. On the emulator, proves how often each handler was called."""
    backend.target("layer_norm")
    with jax.default_device(backend.device), emulator.counting() as counted:
        yield counted
    if not backend.gpu:
        symbols = {registry.generation_symbol(op, backend.cc): n for op, n in calls.items() if n}
        assert counted.calls == symbols


def gradient(function, argnums=None):
    """The gradients of half the squared result, by default for every floating-point argument."""

    def loss(*arrays):
        return (function(*arrays).astype(jnp.float32) ** 2).sum() / 2

    def gradients(*arrays):
        wanted = argnums or tuple(i for i, each in enumerate(arrays) if is_float(each))
        return jax.grad(loss, wanted)(*arrays)

    return gradients


def with_gradients(function, argnums=0):
    """The results, and the gradients of a loss that weighs every element differently."""

    def loss(*args):
        results = function(*args)
        return sum(jnp.sin(each + 1).sum() for each in jax.tree.leaves(results)), results

    return jax.grad(loss, argnums, has_aux=True)


def assert_as_plain(transform, args, **calls):
    """Compares transform("kernel") with transform("xla"), and returns the former's results."""
    with calling(EMULATED, **calls):
        found = jax.block_until_ready(jax.jit(transform("kernel"))(*args))
    assert_within(found, jax.jit(transform("xla"))(*args))
    return found


def four_devices(kind=AxisType.Auto):
    return jax.make_mesh((2, 2), ("a", "b"), axis_types=(kind,) * 2, devices=jax.devices("cpu")[:4])


def put(mesh, array, *spec):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*spec)))


def collectives(function, *args):
    text = jax.jit(function).lower(*args).compile().as_text()
    return set(re.findall(r" (all-gather|all-reduce|all-to-all|collective-permute)[-\w]*\(", text))
