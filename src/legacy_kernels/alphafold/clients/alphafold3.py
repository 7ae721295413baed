"""Puts the fused pair modules under AlphaFold 3's Pairformer and MSA stacks.

Its triangle modules are AlphaFold2's without biases, and with their weights in another order.
"""

import functools
from typing import Any
from unittest import mock

import haiku as hk
import jax
import jax.numpy as jnp
from alphafold3.model.network import modules as client
from jax import Array

from legacy_kernels import ffi
from legacy_kernels.alphafold import forms, modules
from legacy_kernels.alphafold.clients.interception import Hook, Replacements, intercepting
from legacy_kernels.alphafold.layout import Layout, pad
from legacy_kernels.alphafold.masks import Masks, live_rows
from legacy_kernels.alphafold.modules import Activations, Parameters
from legacy_kernels.alphafold.modules.base import NORM_EPSILON, flat, half
from legacy_kernels.alphafold.modules.transition import swiglu

_WIDTHS = (64, 128)
# Beyond this many tokens the pair passes half a GiB, and attention would hold five of it.
_MOST_WHOLE_TOKENS = 1448


def replacements(hook: Hook) -> Replacements:
    def block_call(own: Any, block: Any, *args: Any, **kwargs: Any) -> Any:
        if (model := block.global_config.model) != "alphafold3":
            hook.report(f"the model {model}")
        if model != "alphafold3" or not hook.fuses():
            return own(block, *args, **kwargs)
        target = hook.layout(None).target

        def transition_for(_: Any, width: int, hidden: int) -> Any:
            return (
                functools.partial(swiglu, target) if width in _WIDTHS and not hidden % 64 else None
            )

        with (
            mock.patch.object(client, "GLU_TRANSITION", transition_for),
            intercepting(block, functools.partial(_intercept, hook, target)),
        ):
            return own(block, *args, **kwargs)

    return dict.fromkeys((client.PairFormerIteration, client.EvoformerIteration), block_call)


def _intercept(
    hook: Hook, target: ffi.Target, own: Any, module: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(module, client.TriangleMultiplication | client.GridSelfAttention):
        try:
            return _pair_module(target, module, *args, **kwargs)
        except ffi.RefusedCall as refusal:
            hook.report(f"{module.name} ({refusal})")
    # One kernel does both of these, so the norm only passes its parameters on.
    if module.name == "single_pair_logits_norm" and args[0].shape[-1] in _WIDTHS:
        return args[0], *(_read(name, args[0].shape[-1]) for name in ("scale", "offset"))
    if module.name == "single_pair_logits_projection" and isinstance(args[0], tuple):
        pair, *norm = args[0]
        weights = half(_read("weights", pair.shape[-1], *module.output_shape).T)
        operands = half(flat(pair)), *norm, None, weights, None
        _, logits = ffi.ln_projection(target, *operands, want=["bias"], eps=NORM_EPSILON)
        return logits.T.reshape(*pair.shape[:2], -1).astype(pair.dtype)
    return own(*args, **kwargs)


def _pair_module(
    target: ffi.Target, module: Any, pair: Array, mask: Array, residual: Any = None, **_: Any
) -> Array:
    length, width = pair.shape[1:]
    layout = Layout(target, 1 if length <= _MOST_WHOLE_TOKENS else forms.STRIPS[-2])
    fused: modules.Module
    if isinstance(module, client.TriangleMultiplication):
        outgoing = module.config.equation == "ikc,jkc->ijc"
        own = _multiplication(width, module.config.hidden_dim or width)
        fused = modules.TriangleMultiplication(layout, own, outgoing=outgoing)
    elif module.config.dual_output:
        raise ffi.RefusedCall("it has two outputs, expected one")
    else:
        heads = module.config.num_head
        own = _attention(width, heads, module.config.qkv_dim or max(width // heads, 16))
        fused = modules.TriangleAttention(layout, own, column=module.transpose, swaps_bias=False)
    padded = layout.padded(length)
    no_msa = jnp.zeros((0, padded), jnp.float16)
    masks = Masks.of(layout, no_msa, pad(live_rows(mask), padded))
    state = Activations(no_msa[..., None], pad(half(pair), padded, padded))
    with jax.named_scope(module.name):
        out = fused(state, masks, add=residual is pair)[:length, :length].astype(pair.dtype)
    return out if residual is None or residual is pair else residual + out


def _multiplication(width: int, hidden: int) -> Parameters:
    # The left and the right operand's channels alternate.
    both = {
        name: _read(f"{name}/weights", width, 2 * hidden).reshape(width, hidden, 2).swapaxes(1, 2)
        for name in ("projection", "gate")
    }
    weights = {name: x.reshape(width, -1) for name, x in both.items()} | {
        "output_projection": _read("output_projection/weights", hidden, width),
        "gating_linear": _read("gating_linear/weights", width, width),
    }
    found = Parameters(_norm("left_norm_input", width) | _norm("center_norm", hidden))
    for name, array in weights.items():
        found |= {f"{name}/weights": array, f"{name}/bias": jnp.zeros(array.shape[1])}
    return found


def _attention(width: int, heads: int, head_dim: int) -> Parameters:
    shape = heads, head_dim
    own = {
        "query_w": _read("q_projection/weights", *shape, width).transpose(2, 0, 1),
        "key_w": _read("k_projection/weights", *shape, width).transpose(2, 0, 1),
        "value_w": _read("v_projection/weights", width, *shape),
        "gating_w": _read("gating_query/weights", heads * head_dim, width).T,
        "gating_b": jnp.zeros(shape),
        "output_w": _read("output_projection/weights", heads * head_dim, width),
        "output_b": jnp.zeros(width),
    }
    found = {f"attention/{name}": array for name, array in own.items()}
    found |= {name.replace("act", "query"): x for name, x in _norm("act_norm", width).items()}
    return Parameters(found, feat_2d_weights=_read("pair_bias_projection/weights", width, heads))


def _norm(scope: str, width: int) -> dict[str, Array]:
    return {path: _read(path, width) for path in (f"{scope}/scale", f"{scope}/offset")}


def _read(path: str, *shape: int) -> Array:
    """Return a parameter of the current module. In a stack, Haiku gives this block's."""
    scope, _, name = path.rpartition("/")
    if not scope:
        return jnp.float32(hk.get_parameter(name, shape, init=jnp.zeros))  # type: ignore[no-any-return]
    # Entering a scope by its name a second time would number it.
    with hk.name_scope(hk.force_name(f"{hk.current_name()}/{scope}")):
        return _read(name, *shape)
