"""Stands in for the client's `RunModel`, and compares the fused path with the default one."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from legacy_kernels.alphafold import hook, recycling
from legacy_kernels.alphafold.recycling import Outputs, Pass, Prediction, Tree
from legacy_kernels.text import table

_logger = logging.getLogger("legacy_kernels")
_ALPHA_CARBON = 1  # among a residue's 37 atoms


class Runner:
    """What ColabFold uses of a `RunModel`. After the first three, the arguments are its own."""

    def __init__(
        self,
        run_model: Callable[..., Any],
        outputs: Outputs,
        comparison: "Comparison | None",
        config: Any,
        params: Tree,
        *,
        jit_kwargs: dict[str, Any],
        **options: Any,
    ) -> None:
        self.config, self.params = config, params
        self._outputs, self._comparison = outputs, comparison
        # One model each, because JAX keeps a function's traces.
        fused, default = (run_model(config, **options) for _ in range(2))
        self.process_features = fused.process_features
        self._fused = Pass(fused.apply, outputs, jit_kwargs, contextlib.nullcontext)
        self._default = Pass(default.apply, outputs, jit_kwargs, hook.suspended)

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
        prediction = recycle([self._fused, self._default], outputs, callback)
        if self._comparison:
            is_live = np.atleast_2d(features["seq_mask"])[0] > 0
            again = functools.partial(recycle, [self._default], Outputs())
            self._comparison.offer(prediction, again, is_live)
        return prediction.result, prediction.passes - 1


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
