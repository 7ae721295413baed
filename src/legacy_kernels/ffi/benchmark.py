"""How a definition states the calls that `legacy-kernels bench` times."""

import dataclasses
from typing import Any

# XLA writes every score out, and a few arrays of so many fit a T4. AlphaFold2 splits larger
# batches too.
MOST_SCORES = 2**29

_MOST_LANGUAGE_BATCH = 32


@dataclasses.dataclass(frozen=True)
class Sizes:
    """Those of AlphaFold2's monomer model, with every row and key live."""

    length: int
    sequences: int = 512  # of the MSA
    extra_sequences: int = 1024  # a fifth of the model's, so that each array fits several times

    @property
    def pairs(self) -> int:
        return self.length**2

    @property
    def msa(self) -> int:
        return self.sequences * self.length

    @property
    def language_batch(self) -> int:
        """The sequences in a language model's batch."""
        return min(self.sequences, _MOST_LANGUAGE_BATCH)


@dataclasses.dataclass(frozen=True)
class Case:
    """One shape of an op, which treats the rows along its batch axis independently."""

    role: str  # where a model makes the call
    problem: Any
    axes: str = "M"  # the batch axis, by each name that it has in the definition
    field: str = "rows"  # and by that which it has in the problem
    most_sampled: int = 1021  # rows that are built on the host and answered in float64

    @property
    def rows(self) -> int:
        return int(getattr(self.problem, self.field))

    @property
    def sample(self) -> Any:
        return dataclasses.replace(self.problem, **{self.field: min(self.rows, self.most_sampled)})


def attention_case(role: str, problem: Any, head_scores: int, axes: str = "N") -> Case:
    batch = max(1, min(problem.batch, MOST_SCORES // (problem.heads * head_scores)))
    return Case(role, dataclasses.replace(problem, batch=batch), axes, "batch", 3)
