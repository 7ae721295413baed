"""The loop over a prediction's passes, which keeps the recycled arrays on the card."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from legacy_kernels.alphafold.job import MSA_WIDTH, PAIR_WIDTH

Tree = dict[str, Any]

_logger = logging.getLogger("legacy_kernels")


@dataclasses.dataclass(frozen=True)
class Outputs:
    """What the caller reads beside the structure and its confidence."""

    everything: bool = False
    representations: bool = False  # the single one
    pair: bool = False  # among the representations
    every_recycle: bool = False  # otherwise only the last pass returns more than its scores


class Prediction(NamedTuple):
    result: Tree  # of the last pass, on the host
    passes: int
    seconds: float  # without compiling


class Pass:
    """One pass of a client's model, compiled once for each shape inside the context `tracing`."""

    def __init__(
        self,
        apply: Callable[..., Tree],
        outputs: Outputs,
        jit_options: dict[str, Any],
        tracing: Callable[[], contextlib.AbstractContextManager[object]],
    ) -> None:
        def one_pass(*arguments: Any) -> Tree:
            result = apply(*arguments)
            if not outputs.everything:
                result.pop("aligned_confidence_probs", None)
            # The newer client has cast its results, and adds a packed copy of the small ones.
            if result.pop("_small", None) is not None:
                return result
            return jax.tree.map(jnp.float16, result)  # type: ignore[no-any-return]

        self._function, self._tracing = jax.jit(one_pass, **jit_options), tracing
        self._programs: dict[str, Callable[..., Tree]] = {}

    def __call__(self, *arguments: Any) -> tuple[Tree, float]:
        """Return the result, which stays on the card, and the seconds that it took."""
        shapes = str(jax.tree.map(lambda x: (np.shape(x), jnp.result_type(x)), arguments))
        if shapes not in self._programs:
            with self._tracing():
                self._programs[shapes] = self._function.lower(*arguments).compile()
        started = time.perf_counter()
        result = jax.block_until_ready(self._programs[shapes](*arguments))
        return result, time.perf_counter() - started


def predict(
    config: Any,
    parameters: Tree,
    features: Tree,
    seed: int,
    paths: Sequence[Pass],
    outputs: Outputs,
    callback: Callable[[Tree, int], None] | None = None,
) -> Prediction:
    """Recycle as the client does, with its random keys and its rules for stopping early.

    Args:
        paths: a pass that is not finite is run again on the next of these.

    Raises:
        FloatingPointError: a pass is not finite on any of them.
    """
    settings = config.model
    length = features["aatype"].shape[-1]
    recycled = {
        "prev_msa_first_row": jnp.zeros((length, MSA_WIDTH), jnp.float16),
        "prev_pair": jnp.zeros((length, length, PAIR_WIDTH), jnp.float16),
        "prev_pos": np.float16(features.get("all_atom_positions", np.zeros((length, 37, 3)))),
    }
    key, total_seconds = jax.random.PRNGKey(seed), 0.0
    for index in range(settings.num_recycle + 1):
        key, own_key = jax.random.split(key)
        own = features
        if not settings.global_config.multimer_mode:  # The monomer's are sampled for each pass.
            samples = config.data.eval.num_ensemble
            own = {name: x[index * samples : (index + 1) * samples] for name, x in features.items()}
        result, seconds = _first_finite(paths, index, parameters, own_key, own | {"prev": recycled})
        recycled = result.pop("prev")
        total_seconds += seconds

        scores = jax.device_get({name: x for name, x in result.items() if _is_scalar(x)})
        is_last = (
            index == settings.num_recycle
            or scores["ranking_confidence"] > settings.stop_at_score
            or (index > 0 and scores["tol"] < settings.recycle_early_stop_tolerance)
        )
        result = _fetch(result, recycled, outputs) if is_last or outputs.every_recycle else scores
        if callback:
            callback(result, index)
        if is_last:
            return Prediction(result, index + 1, total_seconds)
    raise ValueError(f"the number of recycles is {settings.num_recycle}, expected at least 0")


def _first_finite(paths: Sequence[Pass], index: int, *arguments: Any) -> tuple[Tree, float]:
    total_seconds = 0.0
    for path in paths:
        if path is not paths[0]:
            _logger.warning(
                "Recycle %d is not finite in float16, so it is run again on ColabFold's default "
                "bfloat16 path, which is slower and needs more memory",
                index,
            )
        result, seconds = path(*arguments)
        total_seconds += seconds
        # An overflow anywhere in the trunk reaches both, since norms and softmaxes spread it.
        checked = result["plddt"], result["structure_module"]["final_atom_positions"]
        if all(np.isfinite(array).all() for array in jax.device_get(checked)):
            return result, total_seconds
        del result
    raise FloatingPointError(f"recycle {index} is not finite on ColabFold's default bfloat16 path")


def _fetch(result: Tree, recycled: Tree, outputs: Outputs) -> Tree:
    if outputs.representations:
        pair = {"pair": recycled["prev_pair"]} if outputs.pair or outputs.everything else {}
        result = result | {"representations": pair | {"single": recycled["prev_msa_first_row"]}}
    return jax.device_get(result)  # type: ignore[no-any-return]


def _is_scalar(value: object) -> bool:
    return isinstance(value, jax.Array) and not value.ndim
