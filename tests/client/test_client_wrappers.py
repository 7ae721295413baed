"""The client's three wrappers, against float64 and against the model's own float32 layers."""

import functools

import jax
import numpy as np
import pytest
from alphafold.model import common_modules, modules, utils, volta_attn
from ml_collections import ConfigDict

from client.model import Network
from legacy_kernels.check import problems, reference
from legacy_kernels.ffi import accuracy

ATTENTION = {
    "msa-row": problems.Attention(3, 8, 39, 39, 32, masked=True, spread=2),
    "extra-msa-row": problems.Attention(3, 8, 71, 71, 8, masked=True, spread=2),
    "template-triangle": problems.Attention(5, 4, 39, 39, 16, masked=True),
    # The client asks for another key block for this width, on Turing only.
    "widest": problems.Attention(2, 2, 33, 67, 64, masked=True),
    # The wrapper pads 24 to 32 with zeros and keeps the scale of 24.
    "padded-head": problems.Attention(3, 4, 39, 39, 24, masked=True, spread=2),
}


@pytest.mark.parametrize("with_bias", [True, False], ids=["bias", "no-bias"])
@pytest.mark.parametrize("problem", ATTENTION.values(), ids=ATTENTION)
def test_attention(client, problem, with_bias):
    q, k, v, bias, kmask = problem.call().operands.values()
    operands = (q, k, v, kmask, bias if with_bias else None)
    run = client.run(_attention, *operands)
    run.assert_called(attention=1)
    _assert_close(run.result, _attention_answers(*operands))


@pytest.mark.parametrize("templates", [[1, 1, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]], ids=str)
def test_attention_with_one_mask_row_for_the_whole_batch(client, templates):
    q, k, v, _, _ = problems.Attention(128, 4, 1, 4, 16, spread=2).call().operands.values()
    operands = (q, k, v, np.uint8([templates]), None)
    run = client.run(_attention, *operands)
    run.assert_called(attention=1, tensor_cores=False)
    _assert_close(run.result, _attention_answers(*operands))


@pytest.mark.parametrize("width", [64, 128, 256])
def test_layer_norm(client, width):
    x, scale, offset = problems.LayerNorm(7 * 39, width, mean=3).call().operands.values()
    operands = (x.reshape(7, 39, width), scale, offset)
    run = client.run(_layer_norm, *operands)
    run.assert_called(layer_norm=1, tensor_cores=False)
    _assert_close(run.result, _layer_norm_answers(*operands))


@pytest.mark.parametrize("width", [64, 128])
def test_whole_gated_dual_proj(client, width):
    operands = problems.GatedDualProj(13 * 13, width, 2 * width).call().operands.values()
    run = client.run(functools.partial(_gated_dual_proj, split=False), *operands)
    run.assert_called(gated_dual_proj=1)
    _assert_close(run.result, _gated_dual_proj_answers(*operands))


@pytest.mark.parametrize("channel_major", [False, True], ids=["row-major", "channel-major"])
@pytest.mark.parametrize("width", [64, 128])
def test_split_gated_dual_proj(client, width, channel_major):
    operands = problems.GatedDualProj(13 * 13, width, 2 * width).call().operands.values()
    split = functools.partial(_gated_dual_proj, split=True, channel_major=channel_major)
    run = client.run(split, *operands)
    run.assert_called(gated_dual_proj=2)
    left, right = (half.T if channel_major else half for half in run.result)
    _assert_close(np.hstack([left, right]), _gated_dual_proj_answers(*operands))


def test_attention_under_vmap(client):
    q, k, v, bias, kmask = (
        problems.Attention(6, 4, 35, 35, 16, masked=True).call().operands.values()
    )
    q, k, v, kmask = (_in_three(array) for array in (q, k, v, kmask))
    run = client.run(
        functools.partial(_mapped, _attention, (0, 0, 0, 0, None)), q, k, v, kmask, bias
    )
    run.assert_called(attention=3)
    for result, *operands in zip(run.result, q, k, v, kmask, strict=True):
        _assert_close(result, _attention_answers(*operands, bias))


def test_layer_norm_under_vmap(client):
    x, scale, offset = problems.LayerNorm(3 * 35, 64).call().operands.values()
    operands = (_in_three(x), scale, offset)
    run = client.run(functools.partial(_mapped, _layer_norm, (0, None, None)), *operands)
    run.assert_called(layer_norm=3, tensor_cores=False)
    _assert_close(run.result, _layer_norm_answers(*operands))


def test_gated_dual_proj_under_vmap(client):
    x, *weights, mask = problems.GatedDualProj(3 * 35, 64, 128).call().operands.values()
    split = functools.partial(_gated_dual_proj, split=True)
    mapped = functools.partial(_mapped, split, (0, None, None, None, None, 0))
    run = client.run(mapped, _in_three(x), *weights, _in_three(mask))
    run.assert_called(gated_dual_proj=3 * 2)
    whole = np.concatenate(run.result, axis=-1).reshape(len(x), -1)
    _assert_close(whole, _gated_dual_proj_answers(x, *weights, mask))


# The wrappers load nothing: the model asks `available` or `ops_available` first, as these do.


def _attention(q, k, v, kmask, bias, *, cc):
    assert volta_attn.available(cc)
    mask_bias = utils.mask_to_bias(kmask, q.dtype)[:, None, None, :]
    return volta_attn.volta_attention(q, k, v, mask_bias, bias, q.shape[-1] ** -0.5, cc)


def _layer_norm(x, scale, offset, *, cc):
    assert volta_attn.ops_available(cc)
    return volta_attn.volta_layer_norm(x, scale, offset)


def _gated_dual_proj(*operands, cc, **layout):
    assert volta_attn.ops_available(cc)
    return volta_attn.volta_gated_dual_proj(*operands, cc, **layout)


def _mapped(wrapper, in_axes, *operands, cc):
    return jax.vmap(functools.partial(wrapper, cc=cc), in_axes)(*operands)


def _in_three(array):
    return array.reshape(3, -1, *array.shape[1:])


def _assert_close(result, answers):
    assert result.dtype == np.float16
    for source, expected in answers.items():
        assert result.shape == expected.shape
        measured = accuracy.measure([result], [np.float64(expected)])
        assert measured.passed, f"{measured.error:.1e} from {source}"


def _attention_answers(q, k, v, kmask, bias):
    batch, heads, queries, head_dim = q.shape
    width = heads * head_dim
    if bias is None:
        bias = np.zeros((heads, queries, k.shape[2]))
    exact, _ = reference.attention(q, k, v, bias, kmask, scale=head_dim**-0.5)

    # Weights that only select channels leave the model's Attention with just the kernel's part.
    select = np.eye(2 * width, dtype=np.float32).reshape(2 * width, 2, heads, head_dim)
    parameters = {
        "query_w": select[:width, 0],
        "key_w": select[:, 0],
        "value_w": select[:, 1],
        "output_w": np.eye(width, dtype=np.float32).reshape(heads, head_dim, width),
        "output_b": np.zeros(width, np.float32),
    }
    q, k, v = (np.float32(x).swapaxes(1, 2).reshape(batch, -1, width) for x in (q, k, v))
    inputs = (q, np.concatenate([k, v], axis=-1), kmask, np.float32(bias))
    merged = Network(_model_attention).in_float32({"attention": parameters}, inputs)
    own = merged.reshape(batch, queries, heads, head_dim).swapaxes(1, 2)
    return {"float64": exact, "the model's float32": own}


def _model_attention(_, global_config, inputs):
    queries, memory, kmask, bias = inputs
    width = queries.shape[-1]
    config = ConfigDict({"num_head": len(bias), "value_dim": width, "gating": False})
    mask_bias = utils.mask_to_bias(kmask, queries.dtype)[:, None, None, :]
    return modules.Attention(config, global_config, width)(queries, memory, mask_bias, bias)


def _layer_norm_answers(x, scale, offset):
    parameters = {"norm": {"scale": scale, "offset": offset}}
    return {
        "float64": reference.layer_norm(x, scale, offset, eps=1e-5),
        "the model's float32": Network(_model_layer_norm).in_float32(parameters, np.float32(x)),
    }


def _model_layer_norm(_, __, x):
    return common_modules.LayerNorm([-1], create_scale=True, create_offset=True, name="norm")(x)


def _gated_dual_proj_answers(*operands):
    x, wp, bp, wg, bg, mask = map(np.float32, operands)
    parameters = {"projection": {"weights": wp, "bias": bp}, "gate": {"weights": wg, "bias": bg}}
    return {
        "float64": reference.gated_dual_proj(*operands),
        "the model's float32": Network(_model_gated_linears).in_float32(parameters, (x, mask)),
    }


def _model_gated_linears(_, __, inputs):
    x, mask = inputs
    projection, gate = (
        common_modules.Linear(2 * x.shape[-1], name=name)(x) for name in ("projection", "gate")
    )
    return mask[:, None] * projection * jax.nn.sigmoid(gate)
