"""The device memory of one pass, of all that stands beside it, and the longest length that fits."""

import bisect
import dataclasses
from collections.abc import Iterator, Mapping

from legacy_kernels.alphafold.job import MSA_WIDTH, PAIR_WIDTH, TEMPLATES, Job, stacks
from legacy_kernels.commands.plan.arrays import FLOAT, HALF, Array, bytes_of
from legacy_kernels.commands.plan.layers import live_arrays

LONGEST = 100_000
# An allowance, not a measurement: CUDA's context, cuBLAS, and every kernel's machine code.
RUNTIME_BYTES = 512 << 20

# Of the heads that ColabFold keeps, by model and whether it has templates.
_PARAMETERS = {
    ("monomer", False): 92_879_518,
    ("monomer", True): 93_208_926,
    ("multimer", True): 93_195_550,
}
_ERROR_BINS = 64
_ATOMS = 37
_MONOMER_PASSES = 4


@dataclasses.dataclass(frozen=True)
class Layer:
    stack: str
    name: str
    bytes: int  # of all its arrays
    arrays: Mapping[str, int]  # the bytes of each activation that is live at its fullest moment


@dataclasses.dataclass(frozen=True)
class Footprint:
    """A prediction with the kernels, or without. `fits` says that `total_bytes` is on the card."""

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


def total_bytes(job: Job, models: int, *, kernels: bool) -> int:
    return peak_bytes(job, kernels=kernels) + _beside_bytes(job, models)


def peak_bytes(job: Job, *, kernels: bool) -> int:
    """Estimate the arguments, outputs and temporaries of one compiled pass."""
    fullest, output_bytes = _fullest(job, kernels)
    return weight_bytes(job) + bytes_of(inputs(job)) + fullest.bytes + output_bytes


def weight_bytes(job: Job) -> int:
    return FLOAT * _PARAMETERS[job.model, job.templates]


def inputs(job: Job) -> list[Array]:
    return [*_features(job), *_recycled(job, HALF)]


def outputs(job: Job) -> list[Array]:
    errors = _aligned_errors(job)
    return [*_recycled(job, errors.element_bytes), errors]


def _aligned_errors(job: Job) -> Array:
    shape = (job.length, job.length, _ERROR_BINS + 1)
    return Array("aligned errors", shape, FLOAT if job.client == "older" else HALF)


def _features(job: Job) -> list[Array]:
    length = job.length
    if job.model == "multimer":  # which samples its MSA on the card
        rows = job.msa_depth + job.extra_msa_depth
        arrays = [Array("MSA, deletions and mask", (3, rows, length), FLOAT)]
    else:
        arrays = [
            Array("MSA features and mask", (job.clusters, length, 49 + 1), FLOAT),
            Array("extra MSA, deletions and mask", (4, job.extra_msa_depth, length), FLOAT),
        ]
    if job.templates:
        arrays.append(Array("template atoms and mask", (TEMPLATES, length, _ATOMS, 3 + 1), FLOAT))
    return arrays


def _recycled(job: Job, element_bytes: int) -> list[Array]:
    return [
        Array("recycled pair", (job.length, job.length, PAIR_WIDTH), element_bytes),
        Array("recycled row and atoms", (job.length, MSA_WIDTH + 3 * _ATOMS), element_bytes),
    ]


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
        beside += _aligned_errors(job).bytes
        beside += _MONOMER_PASSES * bytes_of(_features(job)) * (job.model == "monomer")
    return beside
