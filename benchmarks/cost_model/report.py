"""Present the model's results: rows for JSON, a table, and one kernel in detail."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from cost_model.control_flow import EXIT
from cost_model.estimate import Estimate
from cost_model.ops import INCUMBENT, WORK_PER_FIGURE
from cost_model.resources import instruction_cycles
from cost_model.sass import Instruction

_CAVEAT = f"""\
Every figure is modelled from the disassembly; none is measured. A bound is the number of SM cycles
that the busiest resource needs on the steady-state path. It ignores latency, occupancy, bank
conflicts, memory traffic and partial tiles, so a ratio of bounds is not a speed-up. An op of
several kernels has the sum of their bounds, and the most registers that any of them takes.
PyPI is {INCUMBENT} under the same model, at aligned lengths."""


@dataclass(frozen=True)
class Row:
    """One op, size and architecture. Cycles and instructions are per `unit`."""

    op: str
    size: int
    cc: int
    library: str
    function: str
    unit: str
    cycles: float
    limit: str
    resource_cycles: dict[str, float]
    instructions: float
    registers: int
    spill_bytes: int
    incumbent_cycles: float | None
    floor_cycles: float
    target_cycles: float | None = None
    code_bytes: int | None = None  # That one block of attention runs through.
    kernels: tuple["Row", ...] = ()  # If the row is a sum of several, each one's own.

    @property
    def name(self) -> str:
        return f"{self.op} {self.size} on sm_{self.cc}"


def summed(kernels: Sequence[Row]) -> Row:
    """One row for kernels that run one after another. Its function is the costliest one's."""
    if len(kernels) == 1:
        return kernels[0]
    return replace(
        max(kernels, key=lambda each: each.cycles),
        cycles=sum(each.cycles for each in kernels),
        limit="+".join(each.limit for each in kernels),
        resource_cycles={
            resource: sum(each.resource_cycles[resource] for each in kernels)
            for resource in kernels[0].resource_cycles
        },
        instructions=sum(each.instructions for each in kernels),
        registers=max(each.registers for each in kernels),
        spill_bytes=sum(each.spill_bytes for each in kernels),
        kernels=tuple(kernels),
    )


def format_table(rows: Sequence[Row]) -> str:
    headings = "op size arch per bound limit instructions registers spills code PyPI target floor"
    lines = [
        [
            row.op,
            str(row.size),
            f"sm_{row.cc}",
            row.unit,
            _figure(row.cycles),
            row.limit,
            _figure(row.instructions),
            str(row.registers),
            f"{row.spill_bytes} B",
            "-" if row.code_bytes is None else f"{row.code_bytes / 1024:.1f} KB",
            "-" if row.incumbent_cycles is None else _figure(row.incumbent_cycles),
            "-" if row.target_cycles is None else _figure(row.target_cycles),
            _figure(row.floor_cycles),
        ]
        for row in rows
    ]
    return f"{_columns([headings.split(), *lines], '<><<><>>>>>>>')}\n\n{_CAVEAT}"


def format_detail(row: Row, estimate: Estimate) -> str:
    """What a kernel's cycles are spent on, and the path that they were counted along."""
    summary = (
        f"{row.name} (modelled, not measured)\n{row.function}\n"
        f"{row.registers} registers, {row.spill_bytes} bytes spilled. One warp runs "
        f"{len(estimate.executed):,} instructions for {estimate.work:,} {estimate.unit}."
    )
    sums = [[resource, _figure(cycles)] for resource, cycles in estimate.cycles.items()]
    resources = _columns([["resource", f"cycles per {row.unit}"], *sums], "<>")
    return "\n\n".join([summary, resources, _histogram(row, estimate), _blocks(estimate)])


def _histogram(row: Row, estimate: Estimate) -> str:
    examples = {each.mnemonic: each for each in estimate.executed}
    lines = [["instruction", "count", "resource", f"cycles per {row.unit}"]]
    for mnemonic, count in Counter(each.mnemonic for each in estimate.executed).most_common():
        *_, (resource, cycles) = instruction_cycles(examples[mnemonic], row.cc).items()
        share = count * cycles * WORK_PER_FIGURE / estimate.work
        lines.append([mnemonic, str(count), resource, f"{share:.3f}"])
    return _columns(lines, "<><>")


def _blocks(estimate: Estimate) -> str:
    runs = Counter(estimate.path)
    lines = [["block", "runs", "length", "goes to", "commonest instructions"]]
    for address in sorted(estimate.blocks_in_scope):
        block = estimate.flow.blocks[address]
        lines.append(
            [
                f"{address:04x}" + (" loop" if address in estimate.flow.loops else ""),
                str(runs[address] or "skipped"),
                str(len(block.instructions)),
                " ".join("exit" if each == EXIT else f"{each:04x}" for each in block.successors),
                _contents(block.instructions),
            ]
        )
    return _columns(lines, "<>><<")


def _contents(instructions: Iterable[Instruction]) -> str:
    """Name every access, since those decide the path, and the commonest of the rest."""
    accesses: Counter[str] = Counter()
    others: Counter[str] = Counter()
    for each in instructions:
        if each.opcode.startswith(("LD", "ST")):
            accesses[each.mnemonic] += 1
        else:
            others[each.opcode] += 1
    counts = [*others.most_common(3), *accesses.most_common()]
    return ", ".join(f"{count} {name}" for name, count in counts)


def _figure(value: float) -> str:
    return f"{value:.2f}" if value < 30 else f"{value:.1f}"


def _columns(lines: Sequence[Sequence[str]], alignments: str) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{alignment}{width}}"
            for cell, alignment, width in zip(line, alignments, widths, strict=True)
        ).rstrip()
        for line in lines
    )
