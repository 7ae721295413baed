"""A prediction as ColabFold configures it, and the stacks of blocks that its pass goes through."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from legacy_kernels.hardware.cards import round_up

Model = Literal["monomer", "multimer"]
Client = Literal["older", "newer"]

MODELS = 5
TEMPLATES = 4
PAIR_WIDTH = 128
MSA_WIDTH = 256
MSA_HEADS = 8
TRIANGLE_HEADS = 4
OUTER_WIDTH = 32
# The newer client reorders the outer product of an MSA with no more rows than this.
FEW_ROWS = 16
_SHALLOWEST_HINT = 16

# ColabFold's --max-seq and --max-extra-seq for alphafold2_ptm and alphafold2_multimer_v3.
DEFAULT_DEPTHS: dict[Model, tuple[int, int]] = {"monomer": (512, 5120), "multimer": (508, 2048)}
# Its --model-type, other than "auto".
MODEL_TYPES: dict[str, tuple[Model, tuple[int, int]]] = {
    "alphafold2": ("monomer", DEFAULT_DEPTHS["monomer"]),
    "alphafold2_ptm": ("monomer", DEFAULT_DEPTHS["monomer"]),
    "deepfold_v1": ("monomer", DEFAULT_DEPTHS["monomer"]),
    "alphafold2_multimer_v1": ("multimer", (252, 1152)),
    "alphafold2_multimer_v2": ("multimer", (252, 1152)),
    "alphafold2_multimer_v3": ("multimer", DEFAULT_DEPTHS["multimer"]),
}


@dataclasses.dataclass(frozen=True)
class Job:
    length: int  # residues of all chains together
    model: Model
    msa_depth: int
    extra_msa_depth: int
    templates: bool  # the multimer always embeds four, even if they are blank
    client: Client

    @property
    def clusters(self) -> int:
        """The MSA rows that are sequences. The monomer gives four of its rows to templates."""
        return self.msa_depth - TEMPLATES * (self.templates and self.model == "monomer")


@dataclasses.dataclass(frozen=True)
class Stack:
    name: Literal["template", "extra MSA", "Evoformer"]
    blocks: int  # in one pass
    length: int
    pair_width: int
    transition_factor: int
    msa_rows: int = 0
    msa_width: int = 0

    @property
    def pairs(self) -> int:
        return self.length**2

    @property
    def msa_positions(self) -> int:
        return self.msa_rows * self.length


def stacks(job: Job, *, kernels: bool) -> list[Stack]:
    """Return the stacks in the order in which they run."""
    is_padded = kernels and job.client == "newer" and job.model == "monomer"
    length = round_up(job.length, 8) if is_padded else job.length
    template = Stack("template", 2 * TEMPLATES, job.length, 64, 2)
    extra = Stack("extra MSA", 4, length, PAIR_WIDTH, 4, job.extra_msa_depth, 64)
    rows = job.clusters + TEMPLATES * job.templates
    evoformer = Stack("Evoformer", 48, length, PAIR_WIDTH, 4, rows, MSA_WIDTH)
    return [template, extra, evoformer] if job.templates else [extra, evoformer]


def halved_depths(job: Job) -> Iterator[Job]:
    """The extra MSA goes first, until it is twice the other, as in ColabFold's own presets."""
    yield job
    while job.extra_msa_depth > 2 * _SHALLOWEST_HINT or job.msa_depth > _SHALLOWEST_HINT:
        if job.extra_msa_depth > 2 * max(job.msa_depth, _SHALLOWEST_HINT):
            job = dataclasses.replace(job, extra_msa_depth=_power_below(job.extra_msa_depth))
        else:
            job = dataclasses.replace(job, msa_depth=_power_below(job.msa_depth))
        yield job


def _power_below(count: int) -> int:
    return 1 << ((count - 1).bit_length() - 1)
