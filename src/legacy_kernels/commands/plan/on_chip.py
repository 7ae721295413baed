"""What each kernel of a pass takes of an SM: by the launchers' plans and the compiled code."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from legacy_kernels import registry, resources
from legacy_kernels.alphafold.job import Job
from legacy_kernels.commands.plan.calls import calls_of
from legacy_kernels.ffi import Call
from legacy_kernels.hardware.cards import card_like


@dataclasses.dataclass(frozen=True)
class Kernel:
    """One compiled kernel, as the launcher configures it for calls of one op and size."""

    op: str
    size: str  # "head dim 32" or "128 wide"
    function: str  # as `Plan.function`
    tile: tuple[int, int, int]  # as `Plan.tile`
    threads: int
    shared_bytes: int  # of a block, static and dynamic
    registers: int  # of a thread, as is the next
    stack_bytes: int
    blocks_per_sm: int
    fits: bool  # an SM holds at least one block
    launches: int  # in one pass; 0 for a kernel that runs only if few MSA rows are live


def kernels_of(job: Job, cc: int) -> tuple[tuple[Kernel, ...], tuple[str, ...]]:
    """Return the kernels that a pass launches, and the reasons of any calls that are refused.

    Raises:
        FileNotFoundError: no library is installed for `cc`, or it lacks its record of registers.
        LookupError: the library is from another release, or its record is damaged.
        ImportError: the launchers were not built.
    """
    folder = Path(registry.library_path(registry.KERNELS[0], cc)).parent
    launches: dict[Kernel, int] = {}
    refusals = []
    for call, count in calls_of(job).items():
        try:
            for kernel in _launched_by(call, cc, folder):
                launches[kernel] = launches.get(kernel, 0) + count
        except ValueError as refusal:
            refusals.append(str(refusal))
    kernels = [dataclasses.replace(kernel, launches=count) for kernel, count in launches.items()]
    kernels.sort(key=lambda kernel: (kernel.op, len(kernel.size), kernel.size, -kernel.launches))
    return tuple(kernels), tuple(refusals)


def _launched_by(call: Call, cc: int, folder: Path) -> Iterator[Kernel]:
    work = call.work
    for plan in call.plans(cc):
        compiled = resources.of_kernel(folder, plan.function)
        shared_bytes = plan.shared_bytes + compiled.static_shared_bytes
        blocks = card_like(cc).blocks_per_sm(plan.threads, compiled.registers, shared_bytes)
        yield Kernel(
            op=call.kernel,
            size=f"head dim {work.size}" if work.heads else f"{work.size} wide",
            function=plan.function,
            tile=plan.tile,
            threads=plan.threads,
            shared_bytes=shared_bytes,
            registers=compiled.registers,
            stack_bytes=compiled.stack_bytes,
            blocks_per_sm=blocks,
            fits=blocks > 0,
            launches=0,
        )
