"""`ops.attention` as Flax's `attention_fn`, against Flax's own."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

from legacy_kernels import ops
from legacy_kernels.ffi.accuracy import Kind
from ops_testing import EMULATED, assert_near, calling, normal

X = normal(0, 2, 19, 32)
LIVE = np.arange(19) < np.array([[19], [12]])
ON_THE_KERNEL = functools.partial(ops.attention, implementation="kernel")


def from_linen(attention_fn, dtype, mask, rate=0.0, training=False):
    layer = linen.MultiHeadDotProductAttention(
        2, dtype=dtype, dropout_rate=rate, attention_fn=attention_fn or linen.dot_product_attention
    )
    parameters = layer.clone(attention_fn=linen.dot_product_attention).init(
        jax.random.key(0), X, deterministic=True
    )
    keys = {"dropout": jax.random.key(1)}
    return layer.apply(parameters, X, mask=mask, deterministic=not training, rngs=keys)


def from_nnx(attention_fn, dtype, mask, rate=0.0, training=False):
    options = {"attention_fn": attention_fn} if attention_fn else {}
    layer = nnx.MultiHeadAttention(
        2, 32, dtype=dtype, dropout_rate=rate, decode=False, rngs=nnx.Rngs(0), **options
    )
    return layer(X, mask=mask, deterministic=not training, rngs=nnx.Rngs(1))


EACH_API = pytest.mark.parametrize("apply", [from_linen, from_nnx])


@EACH_API
def test_flaxs_own_masks_run_on_the_kernel(apply):
    mask = linen.combine_masks(linen.make_attention_mask(LIVE, LIVE), linen.make_causal_mask(LIVE))
    with calling(EMULATED, dot_product_attention=1):
        found = jax.jit(lambda mask: apply(ON_THE_KERNEL, jnp.float16, mask, 0.5))(mask)
        found.block_until_ready()
    assert_near(found, apply(None, jnp.float32, mask), Kind.VALUE)


@EACH_API
@pytest.mark.usefixtures("on_the_cpu")
def test_training_drops_the_weights_that_flax_does(apply):
    found = apply(ops.attention, jnp.float32, None, 0.5, training=True)
    assert_near(found, apply(None, jnp.float32, None, 0.5, training=True), Kind.VALUE)
    assert not np.allclose(found, apply(ops.attention, jnp.float32, None, 0.5), atol=0.05)
    with calling(EMULATED), pytest.raises(NotImplementedError, match="the kernel has no dropout"):
        apply(ON_THE_KERNEL, jnp.float16, None, 0.5, training=True)
