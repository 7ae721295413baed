"""`ops.gated_projection`: values, gradients and arguments."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from legacy_kernels import ops
from legacy_kernels.check import reference
from legacy_kernels.check.backend import Backend
from legacy_kernels.check.problems import ACTIVATIONS
from legacy_kernels.ffi.accuracy import Kind
from ops_testing import assert_near, calling, flags, gradient, normal

X = normal(0, 3, 23, 40)
WEIGHTS = normal(1, 40, 2, 72, spread=0.25)
BIASES = normal(2, 2, 72)
MASK = flags(3, 3, 23)
DOUT = normal(4, 3, 23, 72)


def in_float64(activation, biases, mask, x=X, dout=DOUT):
    """The result, and the gradients of x, weights and biases."""
    x, weights = x.reshape(-1, 40).astype(np.float64), WEIGHTS.astype(np.float64)
    operands = x, *weights.swapaxes(0, 1), *BIASES, MASK.ravel()
    attributes = {
        "activation": ACTIVATIONS.index(activation),
        "has_bias": biases is not None,
        "has_mask": mask is not None,
    }
    out = reference.gated_unit(*operands, **attributes)
    dsums = reference.gated_unit_bwd(*operands, dout.reshape(-1, 72), **attributes)
    dx = np.einsum("mhn,khn->mk", dsums, weights).reshape(X.shape)
    dbiases = None if biases is None else dsums.sum(axis=0)
    return out.reshape(DOUT.shape), (dx, np.einsum("mk,mhn->khn", x, dsums), dbiases)


def assert_matches_float64(activation, biases, mask, implementation):
    @jax.jit
    def run(*arrays):
        options = {"mask": mask, "activation": activation, "implementation": implementation}
        out, backward = jax.vjp(functools.partial(ops.gated_projection, **options), *arrays)
        return out, backward(DOUT)

    out, gradients = run(X, WEIGHTS, biases)
    expected = in_float64(activation, biases, mask)
    assert {each.dtype for each in jax.tree.leaves((out, gradients))} == {np.dtype(np.float16)}
    assert_near(out, expected[0], Kind.VALUE)
    assert_near(gradients, expected[1])


FORMS = pytest.mark.parametrize(
    ("activation", "biases", "mask"),
    [("sigmoid", BIASES, MASK), ("swish", None, None), ("gelu", BIASES, None)],
    ids=ACTIVATIONS,
)


@FORMS
def test_the_kernel(backend, activation, biases, mask):
    with calling(backend, gated_unit=1, gated_unit_bwd=1):
        assert_matches_float64(activation, biases, mask, "kernel")


@pytest.mark.parametrize("in_masked_rows", [np.nan, 1])
def test_a_subnormal_cotangent_keeps_the_weights_gradient(backend, in_masked_rows):
    x, dout = X * np.float16(64), DOUT * np.float16(2**-22)
    dout[~MASK] = in_masked_rows

    @jax.jit
    def dweights(weights):
        function = functools.partial(ops.gated_projection, x, mask=MASK, implementation="kernel")
        return jax.vjp(function, weights)[1](dout)[0]

    with calling(backend, gated_unit_bwd=1):
        actual = dweights(WEIGHTS)
    assert_near(actual, in_float64("sigmoid", None, MASK, x, dout)[1][1])


@FORMS
def test_plain_jax(activation, biases, mask):
    with calling(Backend(75)):
        assert_matches_float64(activation, biases, mask, "xla")


@pytest.mark.parametrize(
    ("x", "mask"),
    [(X[0, 0], np.True_), (X, MASK[0]), (X, MASK[:, :1]), (X[:0], None)],
    ids=["one row", "shared mask", "mask of sequences", "no rows"],
)
def test_leading_axes(x, mask):
    pairs = tuple(WEIGHTS.swapaxes(0, 1)), list(BIASES)
    with calling(Backend(70), gated_unit=min(x.size, 1)):
        out = ops.gated_projection(x, *pairs, mask, activation=jax.nn.silu, implementation="kernel")
    expected = ops.gated_projection(np.float32(x), WEIGHTS, BIASES, mask, activation="silu")
    assert_near(out, expected, Kind.VALUE)


@pytest.mark.parametrize(("argnums", "products"), [((0,), 1), ((1,), 1), ((2,), 0), ((0, 1), 2)])
def test_unwanted_gradients_cost_no_product(argnums, products):
    function = gradient(functools.partial(ops.gated_projection, implementation="kernel"), argnums)
    with calling(Backend(75)):
        assert str(jax.make_jaxpr(function)(X, WEIGHTS, BIASES)).count("dot_general") == products


def test_bfloat16_keeps_its_range():
    x, weights = jnp.full((2, 8), 2.0**20, jnp.bfloat16), jnp.ones((8, 2, 8), jnp.bfloat16)
    out = ops.gated_projection(x, weights)
    assert out.dtype == jnp.bfloat16 and (out == 2.0**23).all()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"x": X.astype(jnp.bfloat16)}, "x is bfloat16"),
        ({"weights": np.float32(WEIGHTS)}, "weights is float32"),
        ({"biases": np.float32(BIASES)}, "biases is float32"),
        ({"activation": jnp.tanh}, "the kernel has only sigmoid, silu and gelu"),
    ],
)
def test_what_the_kernel_does_not_take(changes, reason):
    arguments = {"x": X, "weights": WEIGHTS, **changes}
    with calling(Backend(75)):
        with pytest.raises(NotImplementedError, match=f"gated_projection: .*{reason}"):
            ops.gated_projection(**arguments, implementation="kernel")
        assert reason in ops.explain(ops.gated_projection, **arguments).reason
        assert ops.gated_projection(**arguments).dtype == arguments["x"].dtype


@pytest.mark.parametrize("implementation", [None, "kernel", "xla"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X[0, 0, 0]}, "x has shape [], expected [..., depth]"),
        ({"x": X.astype(np.int32)}, "x has dtype int32, expected a floating-point one"),
        ({"x": None}, "x is a NoneType, expected an array"),
        ({"weights": WEIGHTS[1:]}, "weights has shape [39, 2, 72], expected [40, 2, columns]"),
        ({"weights": WEIGHTS[:, 0]}, "weights has shape [40, 72], expected [40, 2, columns], or"),
        ({"weights": [WEIGHTS[:, 0]] * 3}, "weights has length 3, expected (gate, projection)"),
        ({"weights": [WEIGHTS[:, 0].T] * 2}, "weights[0] has shape [72, 40], expected [40, col"),
        ({"weights": [WEIGHTS[:, 0], WEIGHTS[:, 1, 1:]]}, "weights[1] has shape [40, 71], exp"),
        ({"biases": BIASES[:, :1]}, "biases has shape [2, 1], expected [2, 72], or a pair of [72]"),
        ({"biases": (BIASES[0], None)}, "biases[1] is a NoneType, expected an array"),
        ({"biases": (BIASES[0], np.float32(BIASES[1]))}, "biases[1] has dtype float32, expected"),
        ({"mask": MASK.T}, "mask has shape [23, 3], expected one that broadcasts to [3, 23]"),
        ({"mask": np.float16(MASK)}, "mask has dtype float16, expected bool"),
        ({"activation": "relu"}, "activation is 'relu', expected 'sigmoid', "),
    ],
)
def test_malformed_arguments(changes, message, implementation):
    arguments = {"x": X, "weights": WEIGHTS, "implementation": implementation, **changes}
    with pytest.raises(ValueError, match=re.escape(f"gated_projection: {message}")):
        jax.eval_shape(lambda: ops.gated_projection(**arguments))


@pytest.mark.parametrize("loss_scale", [1, 2**-8, 2**8])
def test_a_lifted_cotangent_does_not_overflow_dx(backend, loss_scale):
    x, weights = np.full((1, 8), 25, np.float16), np.ones((8, 2, 2048), np.float16)
    cotangent = np.full((1, 2048), 0.9 * 2**-12 * loss_scale, np.float16)
    options = {"activation": "silu", "implementation": "kernel"}
    with calling(backend, gated_unit=1, gated_unit_bwd=1):
        (dx,) = jax.vjp(lambda x: ops.gated_projection(x, weights, **options), x)[1](cotangent)
    np.testing.assert_allclose(np.float64(dx), 2048 * 400 * float(cotangent[0, 0]), rtol=2e-3)
