"""Parts of the ops' maths, for NumPy's arrays and JAX's alike.

A formula that is written with them is the op's plain JAX form, and `in_float64` its reference.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

MASKED_LOGIT = -10000.0


def namespace(array: Any) -> Any:
    """Return `numpy` or `jax.numpy`."""
    return np if isinstance(array, np.ndarray) else array.__array_namespace__()


def nn() -> Any:
    """Return `jax.nn`. A definition is read without JAX too."""
    import jax

    return jax.nn


def in_float64(formula: Callable[..., Any]) -> Callable[..., Any]:
    def widened(value: Any) -> Any:
        is_floating = np.ndim(value) > 0 and np.asarray(value).dtype.kind not in "biu"
        return np.asarray(value, np.float64) if is_floating else value

    @functools.wraps(formula)
    def reference(*operands: Any, **named: Any) -> Any:
        return formula(*map(widened, operands), **{key: widened(x) for key, x in named.items()})

    return reference


def sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x)) if namespace(x) is np else nn().sigmoid(x)


def layer_norm(x: Any, scale: Any, offset: Any, *, eps: float) -> Any:
    """Normalise the last axis, with the biased variance."""
    if namespace(x) is np:
        return standardise(x, eps, centred=True) * scale + offset
    # As in the kernels, the statistics are float32.
    return (nn().standardize(x.astype(np.float32), epsilon=eps) * scale + offset).astype(np.float16)


def unit_norm(x: Any, eps: float) -> Any:
    return layer_norm(x, 1, 0, eps=eps)


def standardise(x: Any, eps: float, centred: bool) -> Any:
    x = x - x.mean(-1, keepdims=True) if centred else x
    return x * ((x * x).mean(-1, keepdims=True) + eps) ** -0.5


def finished(update: Any, residual: Any | None, keep: Any | None) -> Any:
    """Drop the update in rows whose keep is not above 0, and add the residual."""
    if keep is not None:
        update = namespace(update).where(keep.reshape(*update.shape[:-1], 1) > 0, update, 0)
    return update if residual is None else update + residual


def masked_softmax(logits: Any, visible: Any) -> tuple[Any, Any]:
    """Return the weights and the base-2 log-sum-exp, in NumPy. A blind row weighs all alike."""
    hidden = np.where(visible.any(axis=-1, keepdims=True), -np.inf, MASKED_LOGIT)
    logits = np.where(visible, logits, hidden)
    peak = logits.max(axis=-1, keepdims=True)
    powers = np.exp(logits - peak)
    total = powers.sum(axis=-1, keepdims=True)
    return powers / total, (peak + np.log(total))[..., 0] / np.log(2)
