"""Writes the table under each op's heading in docs/ffi.md from the op's definition."""

import re
from collections.abc import Iterable
from pathlib import Path

from legacy_kernels import ffi, registry

CONTRACT = Path(__file__).resolve().parents[2] / "docs" / "ffi.md"


def with_current_tables(page: str) -> str:
    for op in ffi.OPS.values():
        heading = f"### {op.name}\n\n"
        page, count = re.subn(rf"{heading}(\|.*\n)*\n?", f"{heading}{_table(op)}\n", page)
        if count != 1:
            raise ValueError(f"{CONTRACT.name} has {count} headings for {op.name}, expected 1")
    return page


def _table(op: ffi.Op) -> str:
    kinds = {name: x if isinstance(x, type) else type(x) for name, x in op.attributes.items()}
    rows = {
        "Operands": _code(op.operands),
        "Results": _code(op.results) + f", which may alias `{op.alias}`" * bool(op.alias),
        "Attributes": _code(f"{name}:{kind.__name__}" for name, kind in kinds.items()),
    }
    if len(op.results) > 1:
        rows["Results"] = rows["Results"].replace(", which may", ". The first may")
    symbols = _code(registry.generation_symbol(op.name, cc) for cc in (70, 75))
    lines = [f"| Symbols | {symbols} |", "|---|---|"]
    lines += [f"| {label} | {text} |" for label, text in rows.items() if text]
    return "\n".join(lines) + "\n"


def _code(items: Iterable[object]) -> str:
    return ", ".join(f"`{each}`" for each in items)


if __name__ == "__main__":
    CONTRACT.write_text(with_current_tables(CONTRACT.read_text()))
