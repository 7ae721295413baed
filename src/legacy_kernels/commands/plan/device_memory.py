"""The device memory of one pass, of all that stands beside it, and the longest length that fits."""

import bisect
import dataclasses
from collections.abc import Iterator, Mapping

from legacy_kernels.alphafold import footprint as fused
from legacy_kernels.alphafold.arrays import (
    Array,
    aligned_errors,
    bytes_of,
    features,
    inputs,
    outputs,
    weight_bytes,
)
from legacy_kernels.alphafold.job import PAIR_WIDTH, Job, stacks
from legacy_kernels.commands.plan.layers import live_arrays
from legacy_kernels.hardware.gpus import RUNTIME_BYTES

LONGEST = 100_000

_MONOMER_PASSES = 4


@dataclasses.dataclass(frozen=True)
class Layer:
    stack: str
    name: str
    bytes: int  # of all its arrays
    arrays: Mapping[str, int]  # the bytes of each activation that is live at its fullest moment


@dataclasses.dataclass(frozen=True)
class Footprint:
    """A prediction on one route. `fits` says that `total_bytes` is on the card."""

    fits: bool
    max_length: int  # 0 if nothing fits
    total_bytes: int  # peak_bytes + beside_bytes
    peak_bytes: int  # one pass, as XLA's memory analysis counts it: the next four together
    weight_bytes: int  # of one model
    input_bytes: int
    activation_bytes: int  # of `peak_layer`
    output_bytes: int  # those that hold no activation at that moment
    beside_bytes: int  # the other models' weights, other passes' arrays, and the CUDA runtime
    peak_layer: str
    layers: tuple[Layer, ...]


def footprint(job: Job, memory_bytes: int, models: int, *, kernels: bool) -> Footprint:
    """Estimate a job on a card of `memory_bytes`, which holds the weights of `models` models."""

    def total_at(length: int) -> int:
        return total_bytes(dataclasses.replace(job, length=length), models, kernels=kernels)

    fullest, output_bytes = _fullest(job, kernels)
    total = total_at(job.length)
    return Footprint(
        fits=total <= memory_bytes,
        max_length=bisect.bisect_right(range(1, LONGEST + 1), memory_bytes, key=total_at),
        total_bytes=total,
        peak_bytes=peak_bytes(job, kernels=kernels),
        weight_bytes=weight_bytes(job),
        input_bytes=bytes_of(inputs(job)),
        activation_bytes=fullest.bytes,
        output_bytes=output_bytes,
        beside_bytes=_beside_bytes(job, models),
        peak_layer=f"{fullest.stack}: {fullest.name}",
        layers=tuple(layer for layer, _ in _moments(job, kernels)),
    )


def fold_footprint(form: fused.Form, memory_bytes: int) -> Footprint:
    """Estimate `legacy-kernels fold` on each of its cards."""
    layers = tuple(Layer(stack, name, sum(x.values()), x) for stack, name, x in form.moments())
    fullest = max(layers, key=lambda layer: layer.bytes)
    return Footprint(
        fits=form.fits(memory_bytes),
        max_length=fused.longest(form.job, memory_bytes, form.cards),
        total_bytes=form.total_bytes,
        peak_bytes=form.peak_bytes,
        weight_bytes=weight_bytes(form.job),
        input_bytes=form.input_bytes,
        activation_bytes=fullest.bytes,
        output_bytes=form.output_bytes,
        beside_bytes=form.total_bytes - form.peak_bytes,
        peak_layer=f"{fullest.stack}: {fullest.name}",
        layers=layers,
    )


def total_bytes(job: Job, models: int, *, kernels: bool) -> int:
    return peak_bytes(job, kernels=kernels) + _beside_bytes(job, models)


def peak_bytes(job: Job, *, kernels: bool) -> int:
    """Estimate the arguments, outputs and temporaries of one compiled pass."""
    fullest, output_bytes = _fullest(job, kernels)
    return weight_bytes(job) + bytes_of(inputs(job)) + fullest.bytes + output_bytes


def _moments(job: Job, kernels: bool) -> Iterator[tuple[Layer, int]]:
    """Yield each layer, and the bytes of the outputs that lie idle during it."""
    output_bytes = bytes_of(outputs(job))
    for stack in stacks(job, kernels=kernels):
        for name, arrays in live_arrays(job, stack, kernels=kernels):
            layer = Layer(stack.name, name, bytes_of(arrays), {a.name: a.bytes for a in arrays})
            yield layer, output_bytes - _borrowed_bytes(job, arrays, kernels)


def _fullest(job: Job, kernels: bool) -> tuple[Layer, int]:
    return max(_moments(job, kernels), key=lambda moment: moment[0].bytes + moment[1])


def _borrowed_bytes(job: Job, live: list[Array], kernels: bool) -> int:
    """Outputs are allocated before a pass starts, and XLA may keep one activation in each.

    It dependably does so only with the older client's float32 recycled pair, between kernels.
    """
    if not kernels or job.client != "older":
        return 0
    pair_shape = (job.length, job.length, PAIR_WIDTH)
    return max(array.bytes for array in live if array.shape == pair_shape)


def _beside_bytes(job: Job, models: int) -> int:
    """What ColabFold leaves on the card while a pass runs, unseen by XLA's analysis of the pass."""
    beside = RUNTIME_BYTES + (models - 1) * weight_bytes(job)
    if job.client == "newer":
        # It keeps the last pass's results on the card, and the monomer's features of every pass.
        beside += aligned_errors(job).bytes
        beside += _MONOMER_PASSES * bytes_of(features(job)) * (job.model == "monomer")
    return beside
