"""Model the cost of the built kernels from their disassembly. Needs no GPU.

Exits with 1 if a kernel spills, misses its target or the limit on its code, or is not under PyPI's
bound, and with 2 if the model cannot be applied. $CUOBJDUMP names the cuobjdump to use; the default
is the build's own.
"""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cost_model import ModelError
from cost_model.blocks import MOST_CODE_BYTES, block_cost
from cost_model.cuobjdump import read_code, read_usage
from cost_model.estimate import Estimate, estimate
from cost_model.ops import CASES, TARGETS, WORK_PER_FIGURE, Case
from cost_model.report import Row, format_detail, format_table, summed

CAPABILITIES = (70, 75)
_WIDEST_FOLDING_HEAD = 32


def find_library(cc: int, kernels_dir: Path | None) -> Path:
    if kernels_dir is not None:
        library = kernels_dir / f"sm{cc}" / "liblegacy_kernels.so"
        if not library.is_file():
            raise ModelError(f"{library} does not exist")
        return library
    try:
        import legacy_kernels

        return Path(legacy_kernels.library_path("attention", cc))
    except (ImportError, FileNotFoundError) as error:
        raise ModelError(f"{error}; install the package or pass --kernels") from error


def cost_case(case: Case, cc: int, kernels_dir: Path | None) -> tuple[Row, Estimate]:
    library = find_library(cc, kernels_dir)
    usage = read_usage(library, cc)
    try:
        function = case.find_function(usage)
        result = estimate(read_code(library, cc, function), case.scope, cc)
    except ModelError as error:
        raise ModelError(f"{case.op} {case.size} on sm_{cc}: {error}") from error
    is_attention = case.template == "AttentionKernel"
    row = Row(
        op=case.op,
        size=case.size,
        cc=cc,
        library=str(library),
        function=function,
        unit=f"{WORK_PER_FIGURE:,} {result.unit}",
        cycles=result.bound,
        limit=result.limit,
        resource_cycles=dict(result.cycles),
        instructions=result.instructions,
        registers=usage[function].registers,
        spill_bytes=usage[function].spill_bytes,
        incumbent_cycles=case.incumbent.get(cc),
        floor_cycles=case.floor,
        target_cycles=TARGETS.get((case.op, case.size), (None, None))[CAPABILITIES.index(cc)],
        code_bytes=block_cost(result.flow, 1, cc).code_bytes if is_attention else None,
    )
    return row, result


def cost_call(op: str, size: int, cc: int, kernels_dir: Path | None) -> Row:
    """The cases of one op and size are the kernels that one call launches, and share a row."""
    return summed([cost_case(case, cc, kernels_dir)[0] for case in cases_of(op, str(size))])


def cases_of(op: str, size: str) -> list[Case]:
    return [case for case in CASES if (case.op, str(case.size)) == (op, size)]


def missed_bounds(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        if row.incumbent_cycles is not None and row.cycles >= row.incumbent_cycles:
            yield (
                f"{row.name} needs {row.cycles:.2f} cycles, "
                f"which is not under PyPI's {row.incumbent_cycles:.2f}"
            )
        elif row.target_cycles is not None and row.cycles > row.target_cycles:
            yield f"{row.name} needs {row.cycles:.2f} cycles; its target is {row.target_cycles}"
        if (
            row.cc == 75
            and row.size <= _WIDEST_FOLDING_HEAD
            and (row.code_bytes or 0) > MOST_CODE_BYTES
        ):
            yield f"{row.name} runs through {row.code_bytes} bytes; its limit is {MOST_CODE_BYTES}"


def spills(rows: Iterable[Row]) -> Iterator[str]:
    """Every kernel of the rows' libraries is checked, whether it has a row or not."""
    for library, cc in sorted({(row.library, row.cc) for row in rows}):
        for function, usage in read_usage(Path(library), cc).items():
            if usage.spill_bytes:
                yield f"{function} spills {usage.spill_bytes} bytes on sm_{cc}"


def explain(op: str, size: str, cc: str, kernels_dir: Path | None) -> str:
    cases = cases_of(op, size)
    if not cases or cc not in map(str, CAPABILITIES):
        raise ModelError(f"there is no row for {op} {size} on sm_{cc}; --all lists the rows")
    return "\n\n".join(format_detail(*cost_case(case, int(cc), kernels_dir)) for case in cases)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kernels",
        type=Path,
        metavar="DIR",
        help="read DIR/sm70 and DIR/sm75 instead of the installed libraries",
    )
    parser.add_argument("--all", action="store_true", help="list every size, not only headlines")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the rows as JSON")
    output.add_argument(
        "--tiles", action="store_true", help="print what a fold's calls lose to their tiles"
    )
    output.add_argument(
        "--lengths", action="store_true", help="cost attention's whole blocks at common lengths"
    )
    output.add_argument(
        "--explain",
        nargs=3,
        metavar=("OP", "SIZE", "CC"),
        help="print one row's resources, instructions and path, as in: --explain attention 32 70",
    )
    return parser.parse_args(argv)


def run(arguments: argparse.Namespace) -> int:
    if arguments.explain:
        op, size, cc = arguments.explain
        print(explain(op, size, cc, arguments.kernels))
        return 0

    libraries = {cc: find_library(cc, arguments.kernels) for cc in CAPABILITIES}
    if arguments.tiles:
        from whole_pass.tiles import format_tile_losses  # Which needs the package and the client.

        print(format_tile_losses(libraries))
        return 0
    if arguments.lengths:
        from cost_model.lengths import MOST_IDLE, format_lengths  # Which needs the package.

        report, idle = format_lengths(libraries)
        print(report)
        return int(idle > MOST_IDLE)

    calls = dict.fromkeys((c.op, c.size) for c in CASES if c.is_headline or arguments.all)
    rows = [cost_call(*call, cc, arguments.kernels) for call in calls for cc in CAPABILITIES]
    if arguments.json:
        print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
    else:
        print(format_table(rows))
    failures = [*missed_bounds(rows), *spills(rows)]
    for failure in failures:
        print(f"FAIL: {failure}", file=sys.stderr)
    return 1 if failures else 0


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return run(parse_arguments(argv))
    except ModelError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
