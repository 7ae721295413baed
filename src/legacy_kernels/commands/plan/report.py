"""The residency report as a record, and the function that makes it."""

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any, get_args

from legacy_kernels.alphafold import footprint as fused
from legacy_kernels.alphafold.forms import MOST_CARDS
from legacy_kernels.alphafold.job import (
    DEFAULT_DEPTHS,
    MODELS,
    TEMPLATES,
    Client,
    Job,
    Model,
    halved_depths,
)
from legacy_kernels.commands.plan.device_memory import (
    LONGEST,
    Footprint,
    fold_footprint,
    footprint,
    total_bytes,
)
from legacy_kernels.commands.plan.on_chip import Kernel, kernels_of
from legacy_kernels.hardware.gpus import GIB, RUNTIME_BYTES, Gpu, bytes_in, named, present

_DEEPEST = 100_000
# Only colabfold_batch turns unified memory on, and it does not run the newer client.
_DEFAULT_POOL = 0.75

_MEMORY_PROVENANCE = (
    "An estimate; nothing was run. Device memory is a sum of the arrays that each layer keeps "
    "live, held against XLA's memory analysis for these cards: to 10% for fold near its limit, "
    f"and otherwise to 20%. The CUDA runtime's {RUNTIME_BYTES / GIB:g} GiB is an allowance."
)
_CHIP_PROVENANCE = (
    "Tiles and shared memory come from the launchers, registers from the compiled code, and blocks "
    "per SM from those and NVIDIA's limits."
)


@dataclasses.dataclass(frozen=True)
class Residency:
    """Whether a prediction fits a card. The first four fields are for a run with the kernels."""

    fits: bool  # `total_bytes` is within the card's memory, and every kernel within an SM
    peak_bytes: int  # of one pass of one model, as XLA's memory analysis counts it
    total_bytes: int  # that, and what stands beside it on the card
    max_length: int  # the longest that fits with the same settings, or 0
    gpu: Gpu
    job: Job
    models: int
    with_kernels: Footprint
    without_kernels: Footprint
    kernels: tuple[Kernel, ...]  # empty if no library is installed for the card
    hints: tuple[str, ...]  # what stands in the way, and what would help
    provenance: str
    gpus: int  # that `legacy-kernels fold` would share the pass among
    with_fold: Footprint  # on each of those cards
    strips: int  # that `fold` would work in
    fold_hints: tuple[str, ...]  # what would make it fit, if it does not

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def plan(
    gpu: str | None = None,
    *,
    length: int,
    model: Model = "monomer",
    msa_depth: int | None = None,
    extra_msa_depth: int | None = None,
    templates: bool = False,
    client: Client | None = None,
    models: int = MODELS,
    memory: float | None = None,
    gpus: int = 1,
) -> Residency:
    """Estimate whether ColabFold can fold `length` residues on a card. Needs no JAX and no GPU.

    Args:
        gpu: such as "t4", "v100-16gb", "v100-32gb" or "rtx2080ti". By default, the card present.
        length: the residues of all chains together.
        msa_depth: ColabFold's --max-seq; by default, as ColabFold sets it for `model`.
        extra_msa_depth: its --max-extra-seq, likewise.
        templates: its --templates. The multimer takes the same memory either way.
        client: "older" is ColabFold 1.6.3's model code, and "newer" that of colabfold-kernels.
            By default, the one installed, or else the older.
        models: its --num-models. All their weights stay on the card.
        memory: GiB to count on, in place of the card's.
        gpus: `legacy-kernels fold`'s --gpus. The other routes use one card.

    Raises:
        ValueError: an argument is senseless, or no card is named and none that suits is present.
    """
    job = _job(length, model, msa_depth, extra_msa_depth, templates, client)
    models = _whole("models", models, 1, MODELS)
    memory_bytes = None if memory is None else bytes_in(memory)
    card = present() if gpu is None else named(gpu)
    room, gpus = memory_bytes or card.memory_bytes, _whole("gpus", gpus, 1, MOST_CARDS)
    form = fused.fastest_form(job, room, gpus)
    in_pool = job.client == "newer" and memory_bytes is None
    # CUDA's own memory, which the total includes, lies outside the pool.
    pool_bytes = round(_DEFAULT_POOL * card.memory_bytes) + RUNTIME_BYTES
    usable = pool_bytes if in_pool else card.memory_bytes
    card = dataclasses.replace(card, memory_bytes=memory_bytes or usable)

    ours, plain = (footprint(job, card.memory_bytes, models, kernels=k) for k in (True, False))
    provenance = f"{_MEMORY_PROVENANCE} {_CHIP_PROVENANCE}"
    try:
        kernels, refusals = kernels_of(job, card.capability)
        hints = [f"A kernel refuses this size: {refusal}" for refusal in refusals[:1]]
    except (FileNotFoundError, LookupError, ImportError) as lack:
        kernels, refusals, provenance = (), (), _MEMORY_PROVENANCE
        hints = [f"The kernels for sm_{card.capability} are not installed whole: {lack}"]
    if not ours.fits:
        hints += _ways_to_fit(job, card.memory_bytes, models, plain)
        if in_pool:
            pool = f"JAX's default pool is {_DEFAULT_POOL:.0%} of the card"
            hints.append(f"{pool}. To plan for a larger one, give its size with --memory.")
        elif job.client == "older":
            hints.append(
                "By default ColabFold lets the excess spill into host memory, which is slow."
            )
    return Residency(
        fits=ours.fits and not refusals and all(kernel.fits for kernel in kernels),
        peak_bytes=ours.peak_bytes,
        total_bytes=ours.total_bytes,
        max_length=ours.max_length,
        gpu=card,
        job=job,
        models=models,
        with_kernels=ours,
        without_kernels=plain,
        kernels=kernels,
        hints=tuple(hints),
        provenance=provenance,
        gpus=gpus,
        with_fold=fold_footprint(form, room),
        strips=form.strips,
        fold_hints=tuple(fused.ways_to_fit(job, room, gpus)),
    )


def _job(
    length: int,
    model: Model,
    msa_depth: int | None,
    extra_msa_depth: int | None,
    templates: bool,
    client: Client | None,
) -> Job:
    length = _whole("length", length, 1, LONGEST)
    _require_one_of("model", model, get_args(Model))
    _require_one_of("templates", templates, (False, True))
    if client is None:
        from legacy_kernels.commands.info.client import inspect_client

        client = inspect_client().generation or "older"
    _require_one_of("client", client, get_args(Client))
    depth, extra_depth = DEFAULT_DEPTHS[model]
    if msa_depth is not None:
        # The monomer's templates take four of these rows.
        shallowest = 1 + TEMPLATES * bool(templates and model == "monomer")
        depth = _whole("MSA depth", msa_depth, shallowest, _DEEPEST)
    if extra_msa_depth is not None:
        extra_depth = _whole("extra MSA depth", extra_msa_depth, 1, _DEEPEST)
    return Job(length, model, depth, extra_depth, bool(templates) or model == "multimer", client)


def _require_one_of(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, expected {' or '.join(map(repr, choices))}")


def _whole(name: str, value: Any, least: int, most: int) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (is_whole and least <= value <= most):
        raise ValueError(f"{name} is {value!r}, expected a whole number from {least} to {most:,}")
    return int(value)


def _ways_to_fit(job: Job, memory_bytes: int, models: int, plain: Footprint) -> Iterator[str]:
    if plain.fits:
        yield "It should fit without --use-fast-kernels."
    options = list(_flags_that_fit(job, memory_bytes, models))
    yield from (f"It should fit with colabfold_batch {flags}." for flags in options)
    if not options:
        yield "Neither a shallower MSA nor fewer models would make it fit."


def _flags_that_fit(job: Job, memory_bytes: int, models: int) -> Iterator[str]:
    """Yield the deepest MSA that fits beside all the models, then any deeper one beside one."""
    offered = None
    for count in (models, 1):
        fitting = (
            shallower
            for shallower in halved_depths(job)
            if total_bytes(shallower, count, kernels=True) <= memory_bytes
        )
        if (deepest := next(fitting, None)) and deepest != offered:
            offered = deepest
            depths = [f"--max-msa {deepest.msa_depth}:{deepest.extra_msa_depth}"]
            yield " ".join(depths * (deepest != job) + ["--num-models 1"] * (count < models))
