"""Stands in for the client's `RunModel`, and compares the fused path with the default one."""

import dataclasses
import functools
import logging
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from legacy_kernels.alphafold import footprint, hook, recycling
from legacy_kernels.alphafold.clients.alphafold2 import job_of
from legacy_kernels.alphafold.forms import STRIPS
from legacy_kernels.alphafold.job import Job
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.alphafold.recycling import Outputs, Pass, Prediction, Tree
from legacy_kernels.hardware.gpus import GIB
from legacy_kernels.text import table

_logger = logging.getLogger("legacy_kernels")
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out.of.memory|ALLOC_FAILED", re.IGNORECASE)
_ALPHA_CARBON = 1  # among a residue's 37 atoms


class Runner:
    """What ColabFold uses of a `RunModel`. From `config` on, the arguments are its own.

    It takes the fastest form that fits `room` bytes of each of the layout's cards.
    """

    def __init__(
        self,
        run_model: Callable[..., Any],
        outputs: Outputs,
        comparison: "Comparison | None",
        layout: Layout,
        room: int | None,
        config: Any,
        params: Tree,
        *,
        jit_kwargs: dict[str, Any],
        **options: Any,
    ) -> None:
        self.config, self.params = config, params
        self._outputs, self._comparison, self._room = outputs, comparison, room
        self._cards = layout.cards
        self._strips: dict[Job, int] = {}
        self.process_features = run_model(config, **options).process_features

        def one_pass(*how: Any) -> Pass:
            # A model of its own, because JAX keeps a function's traces.
            return Pass(run_model(config, **options).apply, outputs, jit_kwargs, *how)

        self._default, self._fused = one_pass(hook.suspended), {}
        for strips in STRIPS:
            own = dataclasses.replace(layout, strips=strips)
            check = functools.partial(self._check_room, is_leanest=strips == STRIPS[-1])
            self._fused[strips] = one_pass(functools.partial(hook.laid_out, own), own, check)

    def predict(
        self,
        features: Tree,
        random_seed: int,
        return_representations: bool,
        callback: Callable[[Tree, int], None],
    ) -> tuple[Tree, int]:
        recycle = functools.partial(
            recycling.predict, self.config, self.params, features, random_seed
        )
        outputs = dataclasses.replace(self._outputs, representations=return_representations)
        job = job_of(self.config.model.embeddings_and_evoformer, features)
        prediction = self._fitted(job, lambda paths: recycle(paths, outputs, callback))
        if self._comparison:
            is_live = np.atleast_2d(features["seq_mask"])[0] > 0
            again = functools.partial(recycle, [self._default], Outputs())
            self._comparison.offer(prediction, again, is_live)
        return prediction.result, prediction.passes - 1

    def _fitted(self, job: Job, recycle: Callable[[list[Pass]], Prediction]) -> Prediction:
        if job not in self._strips:
            self._strips[job] = footprint.fastest_form(job, self._room, self._cards).strips
            if self._strips[job] > 1:
                _logger.info("Working in %d strips, to fit the card", self._strips[job])
        while True:
            strips, fallbacks = self._strips[job], self._default.calls
            try:
                return recycle([self._fused[strips], self._default])
            except Exception as failure:
                if not is_out_of_memory(failure) or strips == STRIPS[-1]:
                    raise
                if self._default.calls > fallbacks:
                    raise FloatingPointError(
                        "a pass is not finite in float16, and ColabFold's default path has no room"
                    ) from failure
            # Only out here has the failed attempt let go of its arrays.
            self._strips[job] = STRIPS[STRIPS.index(strips) + 1]
            _logger.warning("Memory ran short. Trying again in %d strips", self._strips[job])

    def _check_room(self, program: Any, *, is_leanest: bool) -> None:
        """XLA's own figure covers what the estimate does not, such as dropout and --save-all."""
        needed = footprint.with_what_stands_beside(sum(recycling.memory_of(program).values()))
        if self._room and needed > self._room:
            message = f"The compiled pass needs {needed / GIB:.1f} GiB of {self._room / GIB:.1f}"
            if not is_leanest:
                raise MemoryError(message)
            _logger.warning("%s, and has no leaner form", message)


def is_out_of_memory(failure: Exception) -> bool:
    return isinstance(failure, MemoryError) or bool(_OUT_OF_MEMORY.search(str(failure)))


class Comparison:
    """Holds a query's first prediction, and repeats it once the query's results are saved."""

    def __init__(self) -> None:
        self._first: tuple[Prediction, Callable[[], Prediction], Any] | None = None

    def offer(self, fused: Prediction, default: Callable[[], Prediction], is_live: Any) -> None:
        self._first = self._first or (fused, default, is_live)

    def forget(self) -> None:
        self._first = None

    def report(self, name: str) -> None:
        if self._first is None:
            return
        fused, predict_default, is_live = self._first
        self.forget()
        if fused.fell_back:
            raise FloatingPointError("its first model had to run on the default path itself")
        _logger.info("Folding the first model of %s again, on ColabFold's default path", name)
        default = predict_default()
        lines = [["", "seconds", "passes", "pLDDT", "pTM"]]
        for label, each in (("fused", fused), ("default", default)):
            ptm = f"{each.result['ptm']:.3f}" if "ptm" in each.result else "-"
            figures = f"{each.seconds:.1f}", str(each.passes), f"{each.result['mean_plddt']:.1f}"
            lines.append([label, *figures, ptm])
        atoms = (
            each.result["structure_module"]["final_atom_positions"] for each in (fused, default)
        )
        distance = rmsd(*(each[is_live, _ALPHA_CARBON] for each in atoms))
        _logger.info(
            "%s, first model, with compiling left out of the times:\n%s\nCA RMSD %.2f angstroms",
            *(name, table(lines, labels=1), distance),
        )


def rmsd(first: Any, second: Any) -> float:
    """Return the root-mean-square distance of two sets of points, after the best superposition."""
    centred = [points - points.mean(axis=0) for points in map(np.float64, (first, second))]
    return float(Rotation.align_vectors(*centred)[1] / np.sqrt(len(first)))
