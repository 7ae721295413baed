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
from colabfold.alphafold import models

from legacy_kernels.alphafold import footprint, hook
from legacy_kernels.alphafold.clustering import nearest_clusters
from legacy_kernels.alphafold.job import Job
from legacy_kernels.alphafold.layout import Layout, mesh_of
from legacy_kernels.alphafold.recycling import Outputs
from legacy_kernels.commands.fold import queries, route, sizes
from legacy_kernels.commands.fold.runner import Comparison, Runner, is_out_of_memory
from legacy_kernels.hardware.devices import usable_bytes
from legacy_kernels.hardware.gpus import GIB
from legacy_kernels.version import __version__

_logger = logging.getLogger("legacy_kernels")
# How ColabFold's message starts when it gives up on a query or an input file.
_GAVE_UP = ("Could not get MSA", "Could not generate input features", "Could not predict")
_LONG, _USUAL_PADDING = 1000, 10  # residues
_GUESS = " Not Enough GPU memory?"


class _Files(batch.file_manager):  # type: ignore[misc]
    """A prediction that starts again writes its recycles twice, and each can be renamed once."""

    def get(self, *args: Any) -> Any:
        path = super().get(*args)
        *earlier, last = self.files[self.tag]
        self.files[self.tag] = earlier + [last] * (last not in earlier)
        return path


@dataclasses.dataclass
class Batch:
    arguments: Sequence[str]  # of colabfold_batch
    cc: int | None
    emulate: bool
    compare: bool
    cards: int | None = 1  # None is all of them
    room: int | None = None  # bytes of each card, in place of what it has free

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
            self._replace(batch, "file_manager", _Files)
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
        self._route = route.choose(
            self.cc, self.cards, emulate=self.emulate, allow_pallas=allow_pallas
        )
        if self._route.target is not None:
            self._patches.enter_context(hook.accelerate(self._route.target.cc))
            self.room = self.room or usable_bytes(self._route.devices)
        own(*args, **kwargs)
        _logger.info("legacy-kernels %s: %s", __version__, self._route.description)
        if (self.compare or self.room) and self._route.target is None:
            _logger.warning("--compare and --memory do nothing while the fused Evoformer is off")
        route.turn_compile_cache_on()

    def _run(self, own: Callable[..., Any], **options: Any) -> Any:
        if options["jobname_prefix"] is None:
            queries.require_distinct_names(options["queries"])
        if self._route.target is not None:
            outputs = Outputs(
                everything=options["save_all"],
                pair=options["save_pair_representations"],
                every_recycle=options["save_recycles"],
            )
            layout = Layout(self._route.target, mesh=mesh_of(self._route.devices))
            shared = model.RunModel, outputs, self._comparison, layout, self.room
            self._replace(model, "RunModel", functools.partial(Runner, *shared))
            on_host = functools.partial(models.get_model_haiku_params, to_jnp=False)
            self._replace(models, "get_model_haiku_params", on_host)
            if self.room and options["num_models"]:
                _warn_of_misfits(options, self.room, layout.cards)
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
        if self._route.target is not None:
            # ColabFold pads to the longest query so far, and at these lengths compiling costs less.
            length = sum(options["sequences_lengths"])
            options["pad_len"] = min(options["pad_len"], max(_LONG, length + _USUAL_PADDING))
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
            self._failures.append(sizes.explained(record.msg.partition("\n")[0]))
        return True


def _warn_of_misfits(options: dict[str, Any], room: int, cards: int) -> None:
    depth, extra = options["max_seq"], options["max_extra_seq"]
    if options["max_msa"]:
        depth, extra = map(int, options["max_msa"].split(":"))
    is_single = options["msa_mode"] == "single_sequence"
    settings = sizes.Settings(
        options["model_type"], depth, extra, options["use_templates"], is_single
    )
    for query in sizes.of_readable(options["queries"], options["is_complex"], settings):
        templates = settings.templates or query.model == "multimer"
        job = Job(query.length, query.model, *query.depths, templates, "older")
        if hints := footprint.ways_to_fit(job, room, cards):
            needed = footprint.fastest_form(job, room, cards).total_bytes
            _logger.warning(
                "%s will not fit: its %d residues need an estimated %.1f GiB of %.1f. %s It is "
                "tried all the same",
                *(query.name, job.length, needed / GIB, room / GIB, " ".join(hints)),
            )


def describe(failure: Exception) -> str:
    if is_out_of_memory(failure):
        return f"Memory ran out; `legacy-kernels plan` says what fits. {failure}"
    return f"{type(failure).__name__}: {failure}"
