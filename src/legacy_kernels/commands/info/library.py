"""What a CUDA library holds, as the build recorded it."""

import dataclasses
import json
from collections.abc import Collection
from pathlib import Path

from legacy_kernels import registry


@dataclasses.dataclass(frozen=True)
class Library:
    capability: int  # that of its folder, by which ColabFold asks for it
    path: str
    machine_code: tuple[int, ...] = ()
    ptx: tuple[int, ...] = ()
    symbols: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()  # those of the registry whose symbol it exports
    fault: str | None = None


def read_library(capability: int, changed_files: Collection[str] = ()) -> Library:
    """Describe the installed library of a capability, however damaged."""
    path = registry.library_path(registry.KERNELS[0], capability)
    if any(path.endswith(f"/{name}") for name in changed_files):
        return Library(capability, path, fault="is cut short or corrupt")
    try:
        expected = registry.symbols(capability)
        record = json.loads(Path(path).with_name("contents.json").read_text())
        machine_code, ptx, symbols = (tuple(record[x]) for x in ("machine_code", "ptx", "symbols"))
    except (OSError, ValueError, LookupError, TypeError) as error:
        return Library(capability, path, fault=f"has no record that can be read: {error}")

    kernels = tuple(op for op in registry.KERNELS if registry.symbol(op, capability) in symbols)
    fault = None
    if not any(cc <= capability for cc in ptx):  # PTX runs on every later card.
        fault = f"holds no code that runs on sm_{capability}"
    elif missing := [symbol for symbol in expected if symbol not in symbols]:
        fault = f"does not export {', '.join(missing)}"
    return Library(capability, path, machine_code, ptx, symbols, kernels, fault)
