"""Records what each kernel of a built CUDA library takes of an SM, for `legacy_kernels.resources`.

Users have no cuobjdump, so its figures are installed with the library.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

_USAGE = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)")
# Every kernel is `kernel_entry<K>(K::Params)`, and a launch plan names its K.
_ENTRY = re.compile(r"void lk::kernel_entry<(.+?) ?>\(\1::Params\)")


def resources(library: Path, cuobjdump: Path, demangler: Path) -> dict[str, dict[str, object]]:
    """Return each kernel's figures by its C++ type."""
    usage = _USAGE.findall(subprocess.check_output([cuobjdump, "-res-usage", library], text=True))
    if not usage:
        sys.exit(f"error: cuobjdump lists no kernel in {library}")
    names = "\n".join(name for name, *_ in usage)
    signatures = subprocess.check_output([demangler], input=names, text=True).splitlines()
    record = {}
    for signature, (symbol, *figures) in zip(signatures, usage, strict=True):
        if not (entry := _ENTRY.fullmatch(signature)):
            sys.exit(f"error: {library} has a kernel that is no lk::kernel_entry: {signature}")
        registers, stack, shared, local = map(int, figures)
        record[entry[1]] = {
            "registers": registers,
            "static_shared_bytes": shared,
            "stack_bytes": stack + local,
            "symbol": symbol,
        }
    return dict(sorted(record.items()))


def demangler_beside(readelf: Path) -> Path:
    """Both are binutils, and share a cross toolchain's prefix."""
    demangler = readelf.with_name(readelf.name.replace("readelf", "c++filt"))
    if not demangler.exists():
        sys.exit(f"error: there is no c++filt beside {readelf}")
    return demangler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--cuobjdump", type=Path, required=True)
    parser.add_argument("--readelf", type=Path, required=True)
    options = parser.parse_args()
    record = resources(options.library, options.cuobjdump, demangler_beside(options.readelf))
    options.output.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
