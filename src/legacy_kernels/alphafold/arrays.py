"""Named arrays, of which every memory figure is a sum, and those that a pass takes and gives."""

import dataclasses
import math
from collections.abc import Iterable

from legacy_kernels.alphafold.job import MSA_WIDTH, PAIR_WIDTH, TEMPLATES, Job

HALF = 2  # float16 with the kernels, and bfloat16 without
FLOAT = 4  # float32 and int32

# Of the heads that ColabFold keeps, by model and whether it has templates.
_PARAMETERS = {
    ("monomer", False): 92_879_518,
    ("monomer", True): 93_208_926,
    ("multimer", True): 93_195_550,
}
_ERROR_BINS = 64
_ATOMS = 37


@dataclasses.dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int, ...]
    element_bytes: int

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes


def bytes_of(arrays: Iterable[Array]) -> int:
    return sum(array.bytes for array in arrays)


def weight_bytes(job: Job) -> int:
    return FLOAT * _PARAMETERS[job.model, job.templates or job.model == "multimer"]


def inputs(job: Job) -> list[Array]:
    return [*features(job), *_recycled(job, HALF)]


def outputs(job: Job) -> list[Array]:
    errors = aligned_errors(job)
    return [*_recycled(job, errors.element_bytes), errors]


def aligned_errors(job: Job) -> Array:
    shape = (job.length, job.length, _ERROR_BINS + 1)
    return Array("aligned errors", shape, FLOAT if job.client == "older" else HALF)


def features(job: Job) -> list[Array]:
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
