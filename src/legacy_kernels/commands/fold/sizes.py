"""The length and the MSA depths at which ColabFold would run each query, by its own readers."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

from legacy_kernels.alphafold.job import MODEL_TYPES, TEMPLATES, Model
from legacy_kernels.commands.fold import require_colabfold


class Query(NamedTuple):
    name: str  # as in the files of its results
    chains: int  # with copies
    length: int
    sequences: int | None  # in its alignment, if it has one and they were counted
    model: Model
    depths: tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Settings:
    """ColabFold's options."""

    model_type: str
    max_seq: int | None
    max_extra_seq: int | None
    templates: bool
    single_sequence: bool = False

    def type_for(self, is_complex: bool) -> str:
        usual = "alphafold2_multimer_v3" if is_complex else "alphafold2_ptm"
        return usual if self.model_type == "auto" else self.model_type

    def model_and_depths(
        self, is_complex: bool, sequences: int | None = None
    ) -> tuple[Model, tuple[int, int]]:
        """With `sequences`, the depths shrink to them."""
        model, (depth, extra) = MODEL_TYPES[self.type_for(is_complex)]
        depth = depth if self.max_seq is None else self.max_seq
        extra = extra if self.max_extra_seq is None else self.max_extra_seq
        if sequences is None:
            return model, (depth, extra)
        rows = sequences + TEMPLATES * self.templates
        return model, (min(rows, depth), min(max(rows - depth, 1), extra))


def read(path: str, settings: Settings) -> list[Query]:
    """Raise ValueError for input that `fold` would refuse or fail on."""
    try:
        require_colabfold()
    except ImportError as lack:
        raise ValueError(f"reading INPUT needs ColabFold, but {lack}") from lack
    from colabfold.input import get_queries

    from legacy_kernels.commands.fold import queries

    found, is_complex = queries.read(get_queries, path, "none")
    return [_sized(each, len(found), is_complex, settings, count=True) for each in found]


def of_readable(found: Sequence[Any], is_complex: bool, settings: Settings) -> Iterator[Query]:
    """Leave out those whose alignment is faulty, which ColabFold reports in their turn."""
    for each in found:
        with contextlib.suppress(ValueError):
            yield _sized(each, len(found), is_complex, settings, count=len(found) == 1)


def _sized(query: Any, queries: int, is_complex: bool, settings: Settings, *, count: bool) -> Query:
    from colabfold.input import safe_filename

    name, (sequence, alignment) = safe_filename(query[0].strip()), query[1:3]
    chains, sequences = [sequence] if isinstance(sequence, str) else sequence, None
    if alignment is not None:
        with mock.patch.dict(os.environ):  # It would turn unified memory on.
            from colabfold import batch
        try:
            unpaired, paired, unique, copies, blanks = batch.unserialize_msa(alignment, sequence)
            chains = [chain for chain, n in zip(unique, copies, strict=True) for _ in range(n)]
            if count:
                parts = unique, copies, unpaired, paired, blanks, is_complex
                _, (depth, _) = settings.model_and_depths(is_complex)
                made, _ = batch.generate_input_feature(*parts, settings.type_for(is_complex), depth)
                is_live = made["msa_mask"].max(-1) == 1 if "msa_mask" in made else None
                sequences = len(made["msa"]) if is_live is None else int(is_live.sum())
        except (AssertionError, LookupError, ValueError) as cause:
            raise ValueError(
                f"ColabFold cannot use the alignment of {name}: {explained(cause)}"
            ) from cause
    # ColabFold shrinks the depths only for a query that comes alone.
    rows = 1 + len(chains) if settings.single_sequence else sequences if queries == 1 else None
    length = sum(map(len, chains))
    return Query(name, len(chains), length, sequences, *settings.model_and_depths(is_complex, rows))


def explained(message: object) -> str:
    """Add the cause to a message of ColabFold's about an alignment."""
    causes = {
        "inhomogeneous shape": "its rows differ in length, not counting lower case",
        "must contain at least one sequence": "it needs a row of all chains, and of each alone",
    }
    return f"{message}" + "".join(f" ({x})" for sign, x in causes.items() if sign in str(message))
