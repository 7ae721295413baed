"""`ops.attention`: values, gradients and arguments."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from legacy_kernels import ops
from legacy_kernels.check import reference
from legacy_kernels.check.backend import Backend
from legacy_kernels.ffi.accuracy import Kind
from ops_testing import assert_near, calling, flags, gradient, normal, widened

Q, K, V = normal(0, 2, 19, 4, 16), normal(1, 2, 43, 2, 16), normal(2, 2, 43, 2, 16)
LEFT_PADDING = (np.arange(43) >= np.array([[0], [7]]))[:, None, None]
ONCE = {"dot_product_attention": 1, "dot_product_attention_bwd": 1}

FORMS = {
    "bare": {},
    "causal and padded": {"mask": LEFT_PADDING, "is_causal": True, "scale": -0.3},
    "a bias for each row": {"bias": normal(3, 2, 1, 19, 43), "mask": flags(4, 2, 1, 1, 43)},
    "a bias of keys": {"bias": normal(3, 4, 1, 43), "is_causal": True},
    "one row all masked": {"bias": normal(3, 19, 43), "mask": np.arange(2).reshape(2, 1, 1, 1) > 0},
}


def in_float64(q, k, v, dout, bias=None, mask=None, scale=None, is_causal=False):
    """The result and the gradients, with the bias and mask spelt out in full."""
    logits = (len(q), q.shape[2], q.shape[1], k.shape[1])
    full_bias = np.broadcast_to(0.0 if bias is None else bias, logits)
    kmask = np.broadcast_to(True if mask is None else mask, logits)[:, 0, 0]
    attributes = {"scale": scale or q.shape[-1] ** -0.5, "is_causal": is_causal}
    operands = q, k, v, full_bias, kmask
    out, lse = reference.dot_product_attention(*operands, **attributes)
    *gradients, dbias = reference.dot_product_attention_bwd(*operands, out, dout, lse, **attributes)
    if bias is None:
        return out, (*gradients, None)
    extents = (1,) * (4 - bias.ndim) + bias.shape
    shared = tuple(axis for axis in range(4) if extents[axis] == 1)
    return out, (*gradients, dbias.sum(axis=shared).reshape(bias.shape))


def assert_matches_float64(implementation, q, k, v, bias=None, **options):
    dout = normal(5, *q.shape)

    @jax.jit
    def run(*arrays):
        function = functools.partial(ops.attention, **options, implementation=implementation)
        out, backward = jax.vjp(function, *arrays)
        return out, backward(dout)

    out, gradients = run(q, k, v, bias)
    expected = in_float64(q, k, v, dout, bias, **options)
    assert {each.dtype for each in jax.tree.leaves((out, gradients))} == {np.dtype(np.float16)}
    assert_near(out, expected[0], Kind.VALUE)
    assert_near(gradients, expected[1])


def test_the_kernel(backend):
    with calling(backend, **ONCE):
        assert_matches_float64(
            "kernel", Q, K, V, normal(3, 4, 19, 43), mask=LEFT_PADDING, is_causal=True
        )


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_of_bias_and_mask(form):
    with calling(Backend(70), **ONCE):
        assert_matches_float64("kernel", Q, K, V, **form)


@pytest.mark.parametrize(
    ("queries", "keys"), [(2, 150), (5, 40), (5, 150), (40, 5), (150, 5), (40, 150), (150, 40)]
)
def test_gradients_of_a_saturated_softmax(backend, queries, keys):
    q, k, v = normal(0, 1, queries, 1, 16, spread=3), *(normal(i, 1, keys, 1, 16) for i in (1, 2))
    with calling(backend, **ONCE):
        assert_matches_float64("kernel", q, k, v, is_causal=True)


@pytest.mark.parametrize("case", ["one-hot", "large mean"])
def test_gradients_that_the_rounding_of_out_would_swamp(backend, case):
    bias = normal(3, 4, 19, 43) + np.float16(12 * (case == "one-hot")) * np.eye(19, 43, 20, "f2")
    values = V + np.float16(100 * (case == "large mean"))
    with calling(backend, **ONCE):
        assert_matches_float64("kernel", Q, K, values, bias, mask=LEFT_PADDING)


def dq_error(backend, q, k, v, bias=None):
    dout = normal(5, *q.shape)
    with calling(backend, **ONCE):
        (dq,) = jax.vjp(lambda q: ops.attention(q, k, v, bias, implementation="kernel"), q)[1](dout)
    expected = in_float64(q, k, v, dout, bias)[1][0]
    return np.linalg.norm(np.float64(dq) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("keys", "left", "limit"), [(1024, 1e-2, 1e-3), (1024, 1e-3, 4e-3), (1024, 1e-4, 4e-2)]
)
def test_dq_of_a_nearly_one_hot_softmax_keeps_its_stated_limit(backend, keys, left, limit):
    q, k, v = normal(0, 1, 32, 1, 32, spread=0.1), *(normal(i, 1, keys, 1, 32) for i in (1, 2))
    # The heavy key comes early, so that every later tile is added to a large sum.
    bias = np.float16(np.log(keys / left) * np.eye(32, keys))
    assert dq_error(backend, q, k, v, bias) <= limit


def test_dq_of_keys_with_a_large_mean_keeps_its_stated_limit(backend):
    assert dq_error(backend, Q, K + np.float16(20), V) <= 1e-2


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("shape", [(19, 43), (2, 4, 1, 43), (2, 1, 19, 43)])
def test_a_mask_by_query_or_head_runs_on_the_kernel(shape, is_causal):
    mask = flags(4, *shape)
    mask[..., -1, :] &= shape[-2] == 1  # a query that sees nothing
    function = functools.partial(ops.attention, mask=mask, is_causal=is_causal)
    arrays = Q, K, V, normal(3, 4, 19, 43)
    with calling(Backend(75), **ONCE):
        actual = jax.jit(gradient(functools.partial(function, implementation="kernel")))(*arrays)
    assert_near(actual, jax.jit(gradient(function))(*widened(arrays)))


def test_a_traced_additive_mask_is_not_read_inside_out():
    assert np.isnan(jax.jit(ops.attention)(Q, K, V, None, np.float16([0] * 42 + [-1e4]))).all()


@pytest.mark.parametrize("name", ["causal and padded", "one row all masked"])
def test_plain_jax(name):
    with calling(Backend(75)):
        assert_matches_float64("xla", Q, K, V, **FORMS[name])


@pytest.mark.parametrize("head_dim", [1, 20, 80])
def test_other_head_dims_are_padded(head_dim):
    with calling(Backend(75), **ONCE):
        assert_matches_float64("kernel", *(normal(i, 1, 11, 2, head_dim) for i in range(3)))


@pytest.mark.parametrize("implementation", ["kernel", "xla"])
def test_it_agrees_with_jax_nn(implementation):
    arrays, options = (Q, K, V, normal(3, 1, 4, 19, 43), LEFT_PADDING), {"is_causal": True}
    with calling(Backend(70), dot_product_attention=int(implementation == "kernel")):
        out = jax.jit(functools.partial(ops.attention, **options, implementation=implementation))(
            *arrays
        )
    theirs = jax.jit(functools.partial(jax.nn.dot_product_attention, **options))
    with jax.default_matmul_precision("highest"):
        assert_near(out, theirs(*widened(arrays)), Kind.VALUE)


@pytest.mark.parametrize(
    ("batch", "bias_batch"), [((), ()), ((2, 3), ()), ((2, 3), (2, 1)), ((0,), ())]
)
def test_any_batch_axes(batch, bias_batch):
    arrays = [*(normal(i, *batch, 9, 2, 8) for i in range(3)), normal(3, *bias_batch, 2, 9, 9)]
    function = gradient(functools.partial(ops.attention, mask=flags(4, 9), implementation="kernel"))
    with calling(Backend(75), **(ONCE if all(batch) else {"dot_product_attention_bwd": 1})):
        actual = jax.jit(function)(*arrays)
    plain = gradient(functools.partial(ops.attention, mask=flags(4, 9), implementation="xla"))
    assert_near(actual, jax.jit(plain)(*widened(arrays)))


def test_the_kernel_gets_the_arrays_as_they_are():
    function = functools.partial(ops.attention, is_causal=True, implementation="kernel")
    with calling(Backend(75)):
        text = jax.jit(lambda *a: jax.vjp(function, *a)[1](Q)).lower(Q, K, V).as_text()
    assert text.count("custom_call @VoltaDotAttention") == 2
    assert not re.search(r"stablehlo\.(transpose|pad|concatenate|dot)|19x43", text)


def test_an_unwanted_bias_gradient_is_not_made():
    function = gradient(functools.partial(ops.attention, implementation="kernel"), (0, 1, 2))
    with calling(Backend(75)):
        text = jax.jit(function).lower(Q, K, V, normal(3, 4, 19, 43)).as_text()
    assert "@VoltaDotAttentionBwd" in text and "19x43xf32" not in text


def test_bfloat16_keeps_its_range():
    q, k, v = (x.astype(jnp.bfloat16) for x in (Q, K, np.float32(V) * 2**20))
    out = jax.jit(ops.attention)(q, k, v)
    expected, _ = in_float64(q, k, v, Q)
    assert out.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float64(out), expected, rtol=2**-8, atol=1)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"bias": np.float32(normal(0, 19, 43))}, "bias is float32"),
        (
            {"query": np.float32(Q), "key": np.float32(K), "value": np.float32(V)},
            "query is float32",
        ),
        (dict.fromkeys(("query", "key", "value"), normal(0, 1, 3, 1, 136)), "head_dim is 136"),
    ],
)
def test_what_the_kernel_does_not_take(changes, reason):
    arguments = {"query": Q, "key": K, "value": V, **changes}
    with calling(Backend(75)):
        with pytest.raises(NotImplementedError, match=f"attention: .*{reason}"):
            ops.attention(**arguments, implementation="kernel")
        assert reason in ops.explain(ops.attention, **arguments).reason
        out = jax.jit(ops.attention)(**arguments)
    assert_near(out, jax.jit(jax.nn.dot_product_attention)(**widened(arguments)), Kind.VALUE)


def test_a_traced_scale_takes_plain_jax():
    choice = ops.explain(ops.attention, Q, K, V, scale=jax.ShapeDtypeStruct((), np.float32))
    assert "scale is traced" in choice.reason
    out = jax.jit(ops.attention)(Q, K, V, scale=0.5)
    assert_near(out, in_float64(Q, K, V, Q, scale=0.5)[0], Kind.VALUE)


@pytest.mark.parametrize("implementation", [None, "kernel", "xla"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"query": Q[0, 0]}, "query has shape [4, 16], expected [batch, queries, heads, head_dim]"),
        ({"query": Q[..., :0]}, "query has shape [2, 19, 4, 0], expected"),
        ({"query": Q.astype(np.int8)}, "query has dtype int8, expected a floating-point one"),
        ({"key": K[:1]}, "key has shape [1, 43, 2, 16], expected [2, keys, groups, 16]"),
        ({"key": K[..., :8]}, "key has shape [2, 43, 2, 8], expected [2, keys, groups, 16]"),
        ({"key": K[:, :0]}, "key has shape [2, 0, 2, 16], expected at least one key"),
        ({"query": Q[:, :, :3]}, "key has shape [2, 43, 2, 16], expected a number of heads that"),
        ({"value": V[:, 1:]}, "value has shape [2, 42, 2, 16], expected the key's, [2, 43, 2, 16]"),
        ({"value": np.float32(V)}, "value has dtype float32, expected the query's, float16"),
        ({"value": "v"}, "value is a str, expected an array"),
        ({"bias": normal(0, 43, 19)}, "bias has shape [43, 19], expected one that broadcasts to"),
        ({"bias": normal(0, 1, 1, 1, 1, 43)}, "bias has shape [1, 1, 1, 1, 43], expected"),
        ({"bias": flags(0, 43)}, "bias has dtype bool, expected a floating-point one"),
        ({"mask": flags(0, 2, 43)}, "mask has shape [2, 43], expected one that broadcasts to [2, "),
        ({"mask": np.ones(43, np.int32)}, "mask has dtype int32, expected bool"),
        ({"mask": np.float16([0] * 42 + [-1e4])}, "mask holds -10000.0, expected 0 or more"),
        ({"dropout_rate": 0.5}, "dropout_rng is None, expected a key"),
        ({"dropout_rate": 1}, "dropout_rate is 1.0, expected 0 to below 1"),
        ({"scale": float("nan")}, "scale is nan, expected one finite number"),
        ({"scale": np.ones(2)}, "scale is array([1., 1.]), expected one finite number"),
        ({"scale": "1"}, "scale is '1', expected one finite number"),
        ({"is_causal": "no"}, "is_causal is 'no', expected a Python bool"),
    ],
)
def test_malformed_arguments(changes, message, implementation):
    arguments = {"query": Q, "key": K, "value": V, "implementation": implementation, **changes}
    with pytest.raises(ValueError, match=re.escape(f"attention: {message}")):
        jax.eval_shape(lambda: ops.attention(**arguments))
