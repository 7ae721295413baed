"""The loop over a prediction's passes, which keeps the recycled arrays on the card."""

import contextlib
import dataclasses
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from legacy_kernels.alphafold.job import MSA_WIDTH, PAIR_WIDTH
from legacy_kernels.alphafold.layout import SHARED_AXIS, Layout

Tree = dict[str, Any]

_logger = logging.getLogger("legacy_kernels")
_NO_REMATERIALIZATION = {"xla_disable_hlo_passes": "rematerialization"}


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
    fell_back: bool  # on a path other than the first


class Pass:
    """One pass of a client's model, compiled once for each shape inside the context `tracing`.

    With a `layout` that is not whole it writes over the recycled arrays, and keeps the pair padded.
    `check` is shown each program before it first runs.
    """

    def __init__(
        self,
        apply: Callable[..., Tree],
        outputs: Outputs,
        jit_options: dict[str, Any],
        tracing: Callable[[], contextlib.AbstractContextManager[object]],
        layout: Layout | None = None,
        check: Callable[[Any], None] | None = None,
    ) -> None:
        self._lean = None if layout is None or layout.is_whole else layout

        def one_pass(parameters: Tree, key: Any, features: Tree, recycled: Tree) -> Tree:
            result = apply(parameters, key, features | {"prev": dict(recycled)})
            if not outputs.everything:
                result.pop("aligned_confidence_probs", None)
            # The newer client has cast its results, and adds a packed copy of the small ones.
            if result.pop("_small", None) is None:
                result = jax.tree.map(jnp.float16, result)
            for name, shape in self.recycled_shapes(features).items():
                if shape.sharding:
                    array = result["prev"][name]
                    result["prev"][name] = jax.lax.with_sharding_constraint(array, shape.sharding)
            return result

        if layout:
            # That pass counts arrays that are updated in place twice, and warns of a false lack.
            options = jit_options.get("compiler_options", {}) | _NO_REMATERIALIZATION
            jit_options = jit_options | {"compiler_options": options}
        donated = ["recycled"] if self._lean else []
        self._function = jax.jit(one_pass, donate_argnames=donated, **jit_options)
        self._tracing, self._check, self.calls = tracing, check, 0
        self._programs: dict[str, Callable[..., Tree]] = {}

    @property
    def is_lean(self) -> bool:
        return self._lean is not None

    def recycled_shapes(self, features: Tree) -> Tree:
        length = features["aatype"].shape[-1]
        padded = self._lean.padded(length) if self._lean else length
        shapes = {
            "prev_msa_first_row": ((length, MSA_WIDTH), None),
            "prev_pair": ((padded, padded, PAIR_WIDTH), SHARED_AXIS["pair"]),
            "prev_pos": ((length, 37, 3), None),
        }
        return {
            name: jax.ShapeDtypeStruct(shape, jnp.float16, sharding=self.sharding(axis))
            for name, (shape, axis) in shapes.items()
        }

    def sharding(self, axis: int | None = None) -> Any:
        return self._lean and self._lean.sharding(axis)

    def trace(self, *arguments: Any) -> Any:
        with self._tracing():
            return self._function.trace(*arguments)

    def __call__(self, *arguments: Any) -> tuple[Tree, float]:
        """Return the result, which stays on the card, and the seconds that it took."""
        self.calls += 1
        shapes = str(jax.tree.map(lambda x: (np.shape(x), jnp.result_type(x)), arguments))
        arguments = *jax.device_put(arguments[:-1], self.sharding()), arguments[-1]
        if shapes not in self._programs:
            program = self.trace(*arguments).lower().compile()
            if self._check:
                self._check(program)
            self._programs[shapes] = program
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
        paths: a pass that is not finite is run again on the next of these. If it has written
            over its inputs, the whole prediction is.

    Raises:
        FloatingPointError: a pass is not finite on any of them.
    """
    settings = config.model
    on_card = jax.device_put(parameters, paths[0].sharding())
    recycled = {
        name: jnp.zeros(like.shape, like.dtype, device=like.sharding)
        for name, like in paths[0].recycled_shapes(features).items()
    }
    if (guess := features.get("all_atom_positions")) is not None:
        recycled["prev_pos"] = jax.device_put(np.float16(guess), paths[0].sharding())
    key, total_seconds, fell_back = jax.random.PRNGKey(seed), 0.0, False
    for index in range(settings.num_recycle + 1):
        key, own_key = jax.random.split(key)
        own = features
        if not settings.global_config.multimer_mode:  # The monomer's are sampled for each pass.
            samples = config.data.eval.num_ensemble
            own = {name: x[index * samples : (index + 1) * samples] for name, x in features.items()}
        for path, following in itertools.zip_longest(paths, paths[1:]):
            result, seconds = path(on_card, own_key, own, recycled)
            total_seconds += seconds
            if _is_finite(result):
                break
            result.clear()
            _warn_or_give_up(index, is_last=following is None)
            fell_back = True
            if path.is_lean:
                del on_card
                again = predict(config, parameters, features, seed, paths[1:], outputs, callback)
                return again._replace(fell_back=True)
        recycled = result.pop("prev")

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
            return Prediction(result, index + 1, total_seconds, fell_back)
    raise ValueError(f"the number of recycles is {settings.num_recycle}, expected at least 0")


def memory_of(program: Any) -> dict[str, int]:
    """Return the bytes that XLA allocates for a compiled program."""
    sizes = program.memory_analysis()
    return {
        "arguments": sizes.argument_size_in_bytes,
        "outputs": sizes.output_size_in_bytes - sizes.alias_size_in_bytes,
        "temporaries": sizes.temp_size_in_bytes,
    }


def _is_finite(result: Tree) -> bool:
    """An overflow anywhere in the trunk reaches these, since norms and softmaxes spread it."""
    checked = result["plddt"], result["structure_module"]["final_atom_positions"]
    return all(np.isfinite(array).all() for array in jax.device_get(checked))


def _warn_or_give_up(index: int, *, is_last: bool) -> None:
    if is_last:
        raise FloatingPointError(
            f"recycle {index} is not finite on ColabFold's default path either. The pair may have "
            "outgrown float16, in which ColabFold recycles it on every path"
        )
    _logger.warning(
        "Recycle %d is not finite in float16, so it is run again on ColabFold's default "
        "bfloat16 path, which is slower and needs more memory",
        index,
    )


def _fetch(result: Tree, recycled: Tree, outputs: Outputs) -> Tree:
    result = jax.device_get(result)
    if outputs.representations:  # Copies, because the next pass may write over these.
        single = np.array(recycled["prev_msa_first_row"])
        result["representations"] = {"single": single}
        if outputs.pair or outputs.everything:
            pair = np.array(recycled["prev_pair"])
            result["representations"]["pair"] = pair[: len(single), : len(single)]
    return result


def _is_scalar(value: object) -> bool:
    return isinstance(value, jax.Array) and not value.ndim
