"""Refuses the input that ColabFold's reader would misread, or fail on without saying why."""

import collections
import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from colabfold.input import parse_fasta, safe_filename

# A name, a sequence or a list of chains, an alignment if there is one, and other molecules.
Query = tuple[Any, Any, Any, Any]

_FASTA = (".fasta", ".faa", ".fa")
_TABLES = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_FASTA, ".a3m", *_TABLES, ".pdb", ".cif")


def read(get_queries: Callable[..., Any], path: str, order: str) -> tuple[list[Query], bool]:
    """Return what ColabFold's `get_queries` does, checked."""
    source = Path(path)
    if not source.exists():
        raise ValueError(f"{path} could not be found")
    if source.is_file() and source.suffix not in _SUFFIXES:
        raise ValueError(f"{path} ends in {source.suffix!r}, expected {', '.join(_SUFFIXES)}")
    for file in sorted(source.iterdir()) if source.is_dir() else [source]:
        if file.is_file() and (fault := _fault_in(file, is_alone=file == source)):
            raise ValueError(f"{file} {fault}")
    try:
        queries, is_complex = get_queries(path, order)
    except (AssertionError, AttributeError, LookupError, NameError, TypeError, ValueError) as cause:
        # pandas reads an empty cell as a number.
        reason = "a row has an empty cell" if "'float'" in str(cause) else str(cause).strip()
        raise ValueError(f"ColabFold cannot read {path}: {reason or repr(cause)}") from cause
    if not queries:
        raise ValueError(f"{path} holds no sequence")
    return [_checked(*query) for query in queries], is_complex


def _fault_in(file: Path, *, is_alone: bool) -> str | None:
    """Name what ColabFold would stumble over, or pass by."""
    separator = _TABLES.get(file.suffix) if is_alone else None
    if not (separator or file.suffix.lower() in (*_FASTA, ".a3m")):
        return None
    try:
        text = file.read_text("utf-8-sig" if separator else "utf-8")
    except UnicodeError:
        return "is not UTF-8 text. Save it in that encoding"
    lines = [line for line in text.splitlines() if line.strip()]
    if separator:
        first = "".join(lines[:1])
        (columns,) = csv.reader([first], delimiter=separator)
        if not {"id", "sequence"} <= set(columns):
            return f"starts with {first[:40]!r}, expected {f'id{separator}sequence'!r}"
        if "a3mpath" in columns:
            return "has the column a3mpath, on which ColabFold fails. Give it a folder of a3m files"
        return None
    first = next((line.strip() for line in lines if not line.startswith("#")), "")
    if not first.startswith(">"):
        found = "a byte-order mark" if text.startswith("\ufeff") else repr(first[:40])
        return f"starts with {found}, expected >NAME" if first else "holds no sequence"
    if not is_alone and file.suffix.lower() in _FASTA and len(parse_fasta(text)[0]) > 1:
        return "holds several sequences, but in a folder ColabFold reads only a file's first"
    return None


def require_distinct_names(queries: Sequence[Query]) -> None:
    """ColabFold would skip the second query of a name as done, or write over the first."""
    ((name, count),) = collections.Counter(safe_filename(q[0]) for q in queries).most_common(1)
    if count > 1:
        raise ValueError(
            f"{count} queries would be saved as {name!r}. Rename them, or pass --jobname-prefix"
        )


def _checked(name: Any, sequence: str | list[str], alignment: Any, others: Any) -> Query:
    if not (isinstance(name, str) and name.strip()):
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
                "amino acid's capital letter" + ". Remove the stop symbol" * (found[0] == "*")
            )
    return name, sequence, alignment, others
