"""Runs ColabFold's `main` with some of its functions wrapped, and notes what fails."""

import contextlib
import dataclasses
import functools
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

from alphafold.model import model
from alphafold.model.tf import np_backend
from colabfold import batch

from legacy_kernels.alphafold import hook
from legacy_kernels.alphafold.clustering import nearest_clusters
from legacy_kernels.alphafold.recycling import Outputs
from legacy_kernels.commands.fold import queries, route
from legacy_kernels.commands.fold.runner import Comparison, Runner
from legacy_kernels.version import __version__

_logger = logging.getLogger("legacy_kernels")
# How ColabFold's message starts when it gives up on a query or an input file.
_GAVE_UP = ("Could not get MSA", "Could not generate input features", "Could not predict")
_GUESS = " Not Enough GPU memory?"


@dataclasses.dataclass
class Batch:
    arguments: Sequence[str]  # of colabfold_batch
    cc: int | None
    emulate: bool
    compare: bool

    def __post_init__(self) -> None:
        self._patches = contextlib.ExitStack()
        self._has_started = False
        self._failures: list[str] = []
        self._comparison = Comparison() if self.compare else None

    def main(self) -> int:
        """Return 0, 1 if any query failed, or 2 if none could be started."""
        with self._patches:
            self._replace(sys, "argv", ["legacy-kernels fold", *self.arguments])
            self._replace(np_backend, "_jit_cluster_assign", nearest_clusters)
            self._wrap("setup_logging", self._setup_logging)
            self._wrap("get_queries", queries.read)
            self._wrap("run", self._run)
            self._wrap("predict_structure", self._predict_structure)
            batch.logger.addFilter(self._note_failure)
            self._patches.callback(batch.logger.removeFilter, self._note_failure)
            try:
                batch.main()
            except Exception as failure:
                _logger.debug("The cause:", exc_info=True)
                cause = describe(failure) if self._has_started else str(failure) or repr(failure)
                print(f"legacy-kernels fold: {cause}", file=sys.stderr)
                return 1 if self._has_started else 2
        for message in self._failures:
            print(f"legacy-kernels fold: {message}", file=sys.stderr)
        return int(bool(self._failures))

    def _replace(self, owner: object, name: str, value: object) -> None:
        self._patches.enter_context(mock.patch.object(owner, name, value))

    def _wrap(self, name: str, wrapper: Callable[..., Any]) -> None:
        self._replace(batch, name, functools.partial(wrapper, getattr(batch, name)))

    def _setup_logging(self, own: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """ColabFold has now set its memory options, so JAX may start."""
        allow_pallas = "--no-use-fast-kernels" not in self.arguments
        self._route = route.choose(self.cc, emulate=self.emulate, allow_pallas=allow_pallas)
        if self._route.cc is not None:
            self._patches.enter_context(hook.accelerate(self._route.cc))
        own(*args, **kwargs)
        _logger.info("legacy-kernels %s: %s", __version__, self._route.description)
        if self.compare and self._route.cc is None:
            _logger.warning("--compare has nothing to compare while the fused Evoformer is off")
        route.turn_compile_cache_on()

    def _run(self, own: Callable[..., Any], **options: Any) -> Any:
        if options["jobname_prefix"] is None:
            queries.require_distinct_names(options["queries"])
        if self._route.cc is not None:
            outputs = Outputs(
                everything=options["save_all"],
                pair=options["save_pair_representations"],
                every_recycle=options["save_recycles"],
            )
            runner = functools.partial(Runner, model.RunModel, outputs, self._comparison)
            self._replace(model, "RunModel", runner)
            # The config then describes the default path, on which a failed pass is repeated.
            options["use_fast_kernels"] = False
        elif self._route.uses_pallas:
            options["use_fast_kernels"] = True
        if options["compile_mode"] == "tuned" and not self._route.has_triton:
            # It tunes only Triton, which needs a newer card, and jax 0.12 refuses its option.
            options["compile_mode"] = "fast"
        self._has_started = True
        return own(**options)

    def _predict_structure(self, own: Callable[..., Any], **options: Any) -> Any:
        try:
            results = own(**options)
        except Exception as failure:
            _logger.debug("The cause:", exc_info=True)
            if self._comparison:
                self._comparison.forget()
            # ColabFold goes on to the next query only after this kind of error.
            raise RuntimeError(describe(failure)) from failure
        if self._comparison:
            try:
                self._comparison.report(options["prefix"])
            except Exception as failure:
                _logger.warning("Could not compare %s. %s", options["prefix"], describe(failure))
        return results

    def _note_failure(self, record: logging.LogRecord) -> bool:
        if (message := record.getMessage()).startswith(_GAVE_UP):
            record.msg, record.args = message.replace(_GUESS, "", 1), ()
            self._failures.append(record.msg.partition("\n")[0])
        return True


def describe(failure: Exception) -> str:
    if "RESOURCE_EXHAUSTED" in str(failure) or isinstance(failure, MemoryError):
        return f"Memory ran out; `legacy-kernels plan` says what fits. {failure}"
    return f"{type(failure).__name__}: {failure}"
