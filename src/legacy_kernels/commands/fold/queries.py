"""Refuses the input that ColabFold's reader would misread, or fail on without saying why."""

import collections
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from colabfold.input import safe_filename

# A name, a sequence or a list of chains, an alignment if there is one, and other molecules.
Query = tuple[Any, Any, Any, Any]

_FORMS = {
    (".csv",): "UTF-8 text with commas, a first row of id,sequence, and no empty cell",
    (".tsv",): "UTF-8 text with tabs, a first row of id and sequence, and no empty cell",
    (".fasta", ".faa", ".fa", ".a3m"): "UTF-8 text with no byte-order mark that starts with >NAME",
}
_ANY_FORM = "a .fasta, .a3m, .csv, .tsv, .pdb or .cif file, or a folder of plain UTF-8 files"


def read(get_queries: Callable[..., Any], path: str, order: str) -> tuple[list[Query], bool]:
    """Return what ColabFold's `get_queries` does, checked."""
    form = next((form for ends, form in _FORMS.items() if Path(path).suffix in ends), _ANY_FORM)
    try:
        queries, is_complex = get_queries(path, order)
    except (AssertionError, AttributeError, LookupError, NameError, TypeError, ValueError) as cause:
        raise ValueError(f"ColabFold cannot read {path} ({cause!r}), expected {form}") from cause
    if not queries:
        raise ValueError(f"{path} holds no sequence, expected {form}")
    return [_checked(*query) for query in queries], is_complex


def require_distinct_names(queries: Sequence[Query]) -> None:
    """ColabFold would skip the second query of a name as done, or write over the first."""
    ((name, count),) = collections.Counter(safe_filename(q[0]) for q in queries).most_common(1)
    if count > 1:
        raise ValueError(
            f"{count} queries would be saved as {name!r}. Rename them, or pass --jobname-prefix"
        )


def _checked(name: Any, sequence: str | list[str], alignment: Any, others: Any) -> Query:
    if not isinstance(name, str):
        raise ValueError(f"a query has no id, expected one beside its sequence {sequence}")
    if alignment is None and isinstance(sequence, str):
        sequence = sequence.upper()  # ColabFold forgets this for the files of a folder.
    # Anything else would be folded as an unknown residue. An alignment's first row may have gaps.
    stray = re.compile("[^A-Z]" if alignment is None else "[^A-Z-]")
    for chain in [sequence] if isinstance(sequence, str) else sequence:
        if not chain:
            raise ValueError(f"the query {name!r} has an empty sequence or chain")
        if found := stray.search(chain):
            raise ValueError(
                f"the query {name!r} has {found[0]!r} at position {found.end()}, expected an "
                "amino acid's capital letter"
            )
    return name, sequence, alignment, others
