"""What each compiled kernel takes of an SM, as the build recorded it beside the library."""

import dataclasses
import functools
import json
from pathlib import Path

RECORD_NAME = "resources.json"


@dataclasses.dataclass(frozen=True)
class Resources:
    registers: int  # of each thread
    static_shared_bytes: int  # of each block, on top of what a launch asks for
    stack_bytes: int  # of each thread: spilled registers, and arrays left in local memory
    symbol: str = ""  # its mangled name, by which cuobjdump knows it


def of_kernel(folder: Path, function: str) -> Resources:
    """Look up a `Plan.function` in the library of `folder`, which is a `kernel_dir`.

    Raises:
        FileNotFoundError: the folder holds no record.
        LookupError: its library has no such kernel, so it comes from another release, or the
            record is damaged.
    """
    record = folder / RECORD_NAME
    if (found := _read(record).get(function)) is None:
        raise LookupError(f"{record} has no kernel {function}")
    return found


@functools.cache
def _read(record: Path) -> dict[str, Resources]:
    try:
        return {name: Resources(**each) for name, each in json.loads(record.read_text()).items()}
    except (ValueError, TypeError, AttributeError) as fault:
        raise LookupError(f"{record} is damaged: {fault}") from fault
