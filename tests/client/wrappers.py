"""Seeded calls of the newer client's wrappers, each obtained as the model obtains it."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from client import formulas
from legacy_kernels.alphafold.draws import generator

# Two tiles of 64 and an odd remainder.
ROWS = 139


@dataclasses.dataclass
class Wrapper:
    """`fused_ops.<selector>(config, float16, *sizes)(*arguments, **options)`, and its formula."""

    selector: str
    sizes: tuple
    formula: Callable
    arguments: dict
    options: dict = dataclasses.field(default_factory=dict)
    settings: dict = dataclasses.field(default_factory=dict)  # in the model's config
    # Where the results are specified, in a form that broadcasts to each.
    live: tuple = (True, True)

    def select(self, cc):
        """Return the client's function, or None if it would leave the op to XLA."""
        from colabfold_kernels import fused_ops

        return getattr(fused_ops, self.selector)(
            config(cc) | self.settings, jnp.float16, *self.sizes
        )


def config(cc):
    return {"use_pallas": True, "kernel_backend": "cuda_legacy", "compute_capability": cc}


def attention(batch, heads, queries, keys, head_dim, *, bias=True):
    draw = _Draw("attention", batch, heads, queries, keys, head_dim)
    live = draw.flags(batch, keys)
    live[-1] = False
    arguments = {
        "q": draw.normal(batch, heads, queries, head_dim),
        "k": draw.normal(batch, heads, keys, head_dim),
        "v": draw.normal(batch, heads, keys, head_dim),
        "mask": np.float16(np.where(live, 0, -1e4))[:, None, None],
        "bias": draw.normal(heads, queries, keys) if bias else None,
    }
    options = {"scale": head_dim**-0.5}
    return Wrapper("attention", (head_dim, head_dim), formulas.attention, arguments, options)


def packed_attention(head_dim, *, column, gated, trim):
    batch, heads, length = 4, 2, 71
    draw = _Draw("packed", head_dim, column, gated, trim)
    # Rows that end at different keys, none at the last, and one with no key at all.
    mask = draw.flags(batch, length) & (np.arange(length) < np.c_[[67, 0, 30, 64]])
    outer = (length, batch) if column else (batch, length)
    arguments = {
        "p": draw.normal(*outer, 3 + gated, heads, head_dim),
        "bias": draw.normal(heads, length, length),
        "mask": mask,
        "gate_bias": draw.normal(heads, head_dim) if gated else None,
    }
    return Wrapper(
        "packed_attention",
        (head_dim, head_dim),
        lambda *arrays, **options: formulas.packed_attention(*arrays, **options, trim=trim),
        arguments,
        {"sm_scale": head_dim**-0.5, "column": column},
        {"trim_padding": trim},
    )


def layer_norm(width):
    draw = _Draw("layer_norm", width)
    arguments = {"x": draw.normal(3, 39, width) + 3, **draw.norm("", width)}
    return Wrapper("layer_norm", (), formulas.layer_norm, arguments)


def gated_dual_proj(width, *, activation, split):
    draw = _Draw("gated_dual_proj", width)
    return Wrapper(
        "gated_dual_proj",
        (activation,),
        lambda *arrays, **_: formulas.gated_dual_proj(*arrays, activation=activation, split=split),
        {
            "x": draw.normal(ROWS, width),
            **draw.linear("p", width, 2 * width),
            **draw.linear("g", width, 2 * width),
            "mask": np.float16(draw.flags(ROWS)),
        },
        {"split": split, "channel_major": split},
    )


def ln_gated_dual_proj(width, half, *, rows=ROWS):
    draw = _Draw("ln_gated_dual_proj", width, half)
    mask = draw.keep(rows, last=-1)
    arguments = {
        "x": draw.normal(rows, width) + 1,
        **draw.norm("", width),
        **draw.linear("p", width, 2 * half),
        **draw.linear("g", width, 2 * half),
        "mask": mask,
    }
    live = (mask >= 0, mask >= 0)
    formula = formulas.ln_gated_dual_proj
    return Wrapper("ln_gated_dual_proj", (width, half), formula, arguments, live=live)


def trimul_epilogue(product_width, width, *, in_place, rows=ROWS):
    draw = _Draw("trimul_epilogue", product_width, width)
    keep = draw.keep(rows) if in_place else None
    arguments = {
        # A sum over a long chain leaves float16's range.
        "x_cm": 1e5 * np.float32(draw.normal(product_width, rows)),
        "x": draw.normal(rows, width),
        **draw.norm("in_", width),
        **draw.norm("", product_width),
        **draw.linear("o", product_width, width),
        **draw.linear("g", width, width),
        "keep": keep,
    }
    options = {"add_input": in_place}
    formula = formulas.trimul_epilogue
    return Wrapper("trimul_epilogue_ln", (), formula, arguments, options, live=_kept(keep))


def ln_projection(width, *, slots, heads, keep):
    draw = _Draw("ln_projection", width, slots, heads)
    keep = draw.keep(ROWS, last=-1) if keep else None
    arguments = {
        "x": draw.normal(ROWS, width) + 1,
        **draw.norm("", width),
        "w": draw.weights(slots, width, width) if slots else None,
        "wb": draw.weights(width, heads) if heads else None,
        "keep": keep,
    }
    (rows,) = _kept(keep)
    live = (rows,) * (slots > 0) + (np.transpose(rows),) * (heads > 0)
    sizes = (width, width if slots else None)
    return Wrapper("ln_projection", sizes, formulas.ln_projection, arguments, live=live)


def output_projection(depth, width, *, in_place):
    draw = _Draw("output_projection", depth, width)
    keep = draw.keep(ROWS) if in_place else None
    arguments = {
        "x": draw.normal(ROWS, depth),
        **draw.linear("", depth, width),
        "residual": draw.normal(ROWS, width) if in_place else None,
        "keep": keep,
    }
    formula = formulas.output_projection
    return Wrapper("output_projection", (depth, width), formula, arguments, live=_kept(keep))


def transition(width, hidden, *, in_place):
    draw = _Draw("transition", width, hidden)
    keep = draw.keep(ROWS) if in_place else None
    arguments = {
        "x": draw.normal(ROWS, width),
        **draw.norm("", width),
        **draw.linear("1", width, hidden),
        **draw.linear("2", hidden, width),
        "keep": keep,
    }
    options = {"add_input": in_place}
    formula = formulas.transition
    return Wrapper("transition", (width, hidden), formula, arguments, options, live=_kept(keep))


def opm_update(depth, width, *, in_place):
    left, right = 19, 21
    draw = _Draw("opm_update", depth, width)
    keep = draw.keep(left * right).reshape(left, right) if in_place else None
    arguments = {
        "lhs": draw.normal(left, depth),
        "t": draw.weights(depth, right * width).reshape(depth, right, width),
        "bias": draw.normal(width),
        "norm": np.float32(1 + draw.flags(left, right)),
        "residual": draw.normal(left, right, width) if in_place else None,
        "keep": keep,
    }
    return Wrapper("opm_update", (depth, width), formulas.opm_update, arguments, live=_kept(keep))


def opm_outer(channels, width):
    left, right = 19, 12
    draw = _Draw("opm_outer", channels, width)
    arguments = {
        "left": draw.normal(16, left, channels),
        "right": draw.normal(16, right, 32) / 4,
        "w": draw.weights(channels * 32, width),
    }
    return Wrapper("opm_outer", (16, 32, right, width), formulas.opm_outer, arguments)


def _kept(keep):
    return (True if keep is None else keep[..., None] > 0,)


class _Draw:
    def __init__(self, *names):
        self._random = generator(*names)

    def normal(self, *shape):
        return np.float16(self._random.standard_normal(shape))

    def flags(self, *shape):
        return self._random.random(shape) < 0.8

    def weights(self, *shape):
        return self.normal(*shape) * shape[-2] ** -0.5

    def linear(self, suffix, inputs, outputs):
        return {f"w{suffix}": self.weights(inputs, outputs), f"b{suffix}": self.normal(outputs) / 2}

    def norm(self, prefix, width):
        scale, offset = np.float32(self.normal(2, width)) / 4
        return {f"{prefix}scale": 1 + scale, f"{prefix}offset": offset}

    def keep(self, rows, last=0):
        """Live rows with gaps, and from the last multiple of 32 on only `last`."""
        return np.float16(np.where(np.arange(rows) < rows // 32 * 32, self.flags(rows), last))
