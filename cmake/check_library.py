"""Inspects a built CUDA library for faults that otherwise show only on a user's GPU.

What a sound one holds is recorded for `legacy-kernels info`, since users have no tool to look.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

# The parts of glibc. Anything else might be absent on the user's machine, or clash with jaxlib's.
_SYSTEM_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libpthread|ld-linux-x86-64)\.so\.[0-9]+")


def device_code_faults(library: Path, architecture: int, cuobjdump: Path) -> Iterator[str]:
    """Yield what is wrong with the library's machine code and PTX."""
    wanted = f"sm_{architecture}"
    for kind, option in (("machine code", "--list-elf"), ("PTX", "--list-ptx")):
        listing = _run(cuobjdump, option, library)
        found = sorted(set(re.findall(r"\.(sm_\w+)\.(?:cubin|ptx)$", listing, re.MULTILINE)))
        if found != [wanted]:
            yield f"has {kind} for {', '.join(found) or 'no architecture'}, not for {wanted} alone"

    # The machine code is assembled from this PTX, and would take half a minute to disassemble.
    kernels = _run(cuobjdump, "--dump-ptx", library).split(".entry ")[1:]
    if kernels and not any("mma.sync" in kernel for kernel in kernels):
        yield "has no tensor-core instruction"
    # CUTLASS compiles an atom that the architecture lacks into a breakpoint, with no warning.
    for kernel in kernels:
        if re.search(r"\b(brkpt|trap);", kernel):
            yield f"has a trap, as left by a disabled CUTLASS atom, in {kernel.partition('(')[0]}"


def linkage_faults(library: Path, handlers: Iterable[str], readelf: Path) -> Iterator[str]:
    """Yield what is wrong with the library's exports and with what it needs at load time."""
    exports, expected = exported_symbols(library, readelf), set(handlers)
    if extra := exports - expected:
        yield f"exports more than its handlers: {', '.join(sorted(extra))}"
    if missing := expected - exports:
        yield f"does not export {', '.join(sorted(missing))}"

    dynamic_section = _run(readelf, "--dynamic", "--wide", library)
    for needed in re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic_section):
        if not _SYSTEM_LIBRARY.fullmatch(needed):
            yield f"links {needed} dynamically"


def exported_symbols(library: Path, readelf: Path) -> set[str]:
    """Return the names that a shared library defines for others."""
    table = _run(readelf, "--dyn-syms", "--wide", library)
    row = r"^ *[0-9]+: \S+ +\S+ \S+ +(?:GLOBAL|WEAK|UNIQUE) +\S+ +(?!UND)\S+ (\S+)"
    return set(re.findall(row, table, re.MULTILINE))


def _run(tool: Path, *arguments: str | Path) -> str:
    # cuobjdump looks for nvdisasm on PATH, where another CUDA release's may come first.
    path = os.pathsep.join([str(tool.parent), *os.get_exec_path()])
    environment = {**os.environ, "PATH": path, "LC_ALL": "C"}
    result = subprocess.run([tool, *arguments], capture_output=True, text=True, env=environment)
    if result.returncode:
        sys.exit(f"error: {tool.name} {arguments[0]} failed: {result.stderr.strip()}")
    return result.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--architecture", type=int, required=True)
    parser.add_argument("--cuobjdump", type=Path, required=True)
    parser.add_argument("--readelf", type=Path, required=True)
    parser.add_argument("--record", type=Path)
    options = parser.parse_args()

    # The registry being built, not one that happens to be installed.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
    from legacy_kernels.registry import symbols

    handlers = symbols(options.architecture)
    faults = [
        *device_code_faults(options.library, options.architecture, options.cuobjdump),
        *linkage_faults(options.library, handlers, options.readelf),
    ]
    if faults:
        sys.exit("\n".join(f"error: {options.library} {fault}." for fault in faults))
    if options.record:
        code = dict.fromkeys(("machine_code", "ptx"), (options.architecture,))
        options.record.write_text(json.dumps(code | {"symbols": sorted(handlers)}))


if __name__ == "__main__":
    main()
