"""The ESM-2 example on the kernels, against the same weights in plain float32 JAX."""

import functools
import os
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import esm2
from legacy_kernels import ops
from legacy_kernels.check.backend import Backend
from ops_testing import assert_near, calling, widened

CALLS = {"norm": 14, "rope": 6, "dot_product_attention": 6}
EVERY_NINTH_MASKED = "".join("_" if i % 9 == 4 else x for i, x in enumerate(esm2.UBIQUITIN))


@pytest.fixture(scope="module")
def model():
    try:
        files = esm2.download()
    except OSError as error:  # The hub's errors for no network and for a refusal are all OSErrors.
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{esm2.MODEL} cannot be had: {error}")
    return esm2.load(*files)


@jax.jit
def plain_logits(weights, tokens):
    """One sequence, without padding."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        standard = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def heads(x, name, frequencies=None):
        x = linear(x, name).reshape(len(x), 20, 16)
        if frequencies is None:
            return x
        turns = jnp.exp(1j * jnp.arange(len(x))[:, None, None] * frequencies)
        turned = (x[..., :8] + 1j * x[..., 8:]) * turns
        return jnp.concatenate([turned.real, turned.imag], axis=-1)

    gelu = functools.partial(jax.nn.gelu, approximate=False)
    table, kept = weights["embeddings.word_embeddings.weight"], tokens != 32
    x = table[tokens] * kept[:, None] * 0.88 / kept.mean()
    for layer in (f"encoder.layer.{index}" for index in range(6)):
        y, own = norm(x, f"{layer}.attention.LayerNorm"), f"{layer}.attention.self"
        frequencies = weights[f"{own}.rotary_embeddings.inv_freq"]
        q, k = (heads(y, f"{own}.{part}", frequencies) for part in ("query", "key"))
        mixed = jax.nn.dot_product_attention(q, k, heads(y, f"{own}.value"))
        x += linear(mixed.reshape(x.shape), f"{layer}.attention.output.dense")
        hidden = gelu(linear(norm(x, f"{layer}.LayerNorm"), f"{layer}.intermediate.dense"))
        x += linear(hidden, f"{layer}.output.dense")
    x = gelu(linear(norm(x, "encoder.emb_layer_norm_after"), "lm_head.dense"))
    return norm(x, "lm_head.layer_norm") @ table.T + weights["lm_head.bias"]


def test_the_logits_are_those_of_float32(backend, model):
    config, weights = model
    sequences = [EVERY_NINTH_MASKED, EVERY_NINTH_MASKED[:43]]  # The second is padded.
    esm2.logits.clear_cache()  # A trace keeps the generation that it was made for.
    with calling(backend, **CALLS):
        batch = np.float64(esm2.logits(config, weights, esm2.tokenize(config, sequences), "kernel"))

    for row, sequence in zip(batch, sequences, strict=True):
        (tokens,) = esm2.tokenize(config, [sequence])
        with jax.default_matmul_precision("highest"):
            expected = np.float64(plain_logits(weights, tokens))
        actual = row[: len(tokens)]
        assert np.linalg.norm(actual - expected) < 2e-3 * np.linalg.norm(expected)
        assert (actual.argmax(-1) == expected.argmax(-1))[tokens == 32].all()


@pytest.fixture(scope="module")
def attention_in_training(model):
    """Each layer's query, key and value, and its cotangent under the masked-residue loss."""
    config, weights = model
    tokens, residues = esm2.tokenize(config, [EVERY_NINTH_MASKED, esm2.UBIQUITIN])
    attention = ops.attention

    def loss(taps):
        operands = []

        def tapped(*arrays, **options):
            operands.append(arrays)
            return attention(*arrays, **options) + taps[len(operands) - 1]

        with mock.patch.object(ops, "attention", tapped):
            (logits,) = esm2.logits.__wrapped__(config, weights, jnp.asarray(tokens[None]), "xla")
        log_chances = jax.nn.log_softmax(logits.astype(jnp.float32))
        return -log_chances[tokens != residues, residues[tokens != residues]].sum(), operands

    taps = [jnp.zeros((1, len(tokens), config.heads, 16), jnp.float16)] * config.layers
    cotangents, operands = jax.device_get(jax.jit(jax.grad(loss, has_aux=True))(taps))
    return list(zip(operands, cotangents, strict=True))


def test_attention_gradients_on_the_models_own_activations(backend, attention_in_training):
    kernel = functools.partial(ops.attention, implementation="kernel")
    with calling(backend, dot_product_attention=6, dot_product_attention_bwd=6):
        for operands, cotangent in attention_in_training:
            with jax.default_matmul_precision("highest"):
                _, backward = jax.vjp(jax.nn.dot_product_attention, *widened(operands))
                expected = backward(widened(cotangent))
            assert_near(jax.vjp(kernel, *operands)[1](cotangent), expected)


@pytest.mark.usefixtures("model")
def test_the_command_predicts_conserved_residues(capsys):
    esm2.logits.clear_cache()
    with calling(Backend(75), **CALLS):
        esm2.main(["--emulate", "75", "--positions", "1", "35", "47"])
    printed = capsys.readouterr().out
    assert "attention uses 'kernel'" in printed
    assert "3 of 3 masked residues are predicted right" in printed
