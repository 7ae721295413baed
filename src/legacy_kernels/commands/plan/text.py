"""The residency report for a terminal, answer first."""

import textwrap
from collections.abc import Sequence

from legacy_kernels.commands.fold.sizes import Query
from legacy_kernels.commands.plan.device_memory import Footprint
from legacy_kernels.commands.plan.report import Residency
from legacy_kernels.hardware.gpus import GIB
from legacy_kernels.text import table

_WIDTH = 100
_WAYS = ("fold", "with the flag", "without")


def render(report: Residency) -> str:
    parts = [_answer(report), _totals(report), _layers(report)]
    if report.kernels:
        parts.append(_kernels(report))
    return "\n\n".join([*parts, textwrap.fill(report.provenance, _WIDTH)])


def render_queries(rows: Sequence[tuple[Query, Residency]]) -> str:
    lines = [["query", "chains", "residues", "sequences", "MSA", "GiB", "strips", "fits"]]
    for query, each in rows:
        found = "to search" if query.sequences is None else f"{query.sequences:,}"
        sizes = str(query.chains), f"{each.job.length:,}", found
        depths = f"{each.job.msa_depth}:{each.job.extra_msa_depth}"
        memory = _gib(each.with_fold.total_bytes), str(each.strips), _yes_or_no(each.with_fold.fits)
        lines.append([query.name, *sizes, depths, *memory])
    fitting, last = sum(each.with_fold.fits for _, each in rows), rows[-1][1]
    verdict = f"{fitting} of {len(rows)} fit with legacy-kernels fold on {_cards(last)}"
    hints = [f"{query.name}: {hint}" for query, each in rows for hint in each.fold_hints]
    heading = f"{verdict}, as the {last.job.model}. These are estimates."
    return "\n".join([heading, "", table(lines, labels=1), *[""] * bool(hints), *hints])


def _cards(report: Residency) -> str:
    return report.gpu.name if report.gpus == 1 else f"{report.gpus} x {report.gpu.name}"


def _answer(report: Residency) -> str:
    job, fold, flag = report.job, report.with_fold, report.with_kernels
    templates = (
        "" if job.model == "multimer" else f" {'with' if job.templates else 'no'} templates,"
    )
    how = " a card" * (report.gpus > 1) + f", in {report.strips} strips" * (report.strips > 1)
    lines = [
        f"{'Fits' if fold.fits else 'Does not fit'}: with legacy-kernels fold, {job.length:,} "
        f"residues need an estimated {fold.total_bytes / GIB:,.1f} GiB{how}.",
        f"Longest that fits on {_cards(report)}: {fold.max_length:,} residues.",
        *report.fold_hints,
        f"colabfold_batch has {report.gpu.memory_bytes / GIB:,.1f} GiB, and holds "
        f"{flag.max_length:,} residues with --use-fast-kernels, "
        f"{report.without_kernels.max_length:,} without.",
        *(f"  There: {hint[0].lower()}{hint[1:]}" for hint in report.hints),
        f"For the {job.model}, MSA {job.msa_depth}:{job.extra_msa_depth},{templates} "
        f"{report.models} model{'s' * (report.models > 1)}, the {job.client} client.",
    ]
    return "\n".join(lines)


def _totals(report: Residency) -> str:
    ways = report.with_fold, report.with_kernels, report.without_kernels
    rows = {
        "weights of one model": [way.weight_bytes for way in ways],
        "inputs and outputs": [way.input_bytes + way.output_bytes for way in ways],
        "activations of the layer that peaks (*)": [way.activation_bytes for way in ways],
        "CUDA's own, other models, spare room": [way.beside_bytes for way in ways],
        "total": [way.total_bytes for way in ways],
    }
    lines = [[name, *map(_gib, figures)] for name, figures in rows.items()]
    fits = ["fits", *(_yes_or_no(way.fits) for way in ways)]
    return table([["Device memory, GiB", *_WAYS], *lines, fits], labels=1)


def _layers(report: Residency) -> str:
    ways = report.with_kernels, report.without_kernels
    stacks = list(dict.fromkeys(layer.stack for layer in report.with_kernels.layers))
    names = [layer.name for layer in report.with_kernels.layers if layer.stack == stacks[-1]]
    lines = [
        [name, *("/".join(_cell(way, stack, name) for way in ways).strip("/") for stack in stacks)]
        for name in names
    ]
    heading = ["Live GiB: with the flag / without", *(f"{stack} stack" for stack in stacks)]
    return table([heading, *lines], labels=1)


def _cell(way: Footprint, stack: str, name: str) -> str:
    for layer in way.layers:
        if (layer.stack, layer.name) == (stack, name):
            mark = "*" if way.peak_layer == f"{stack}: {name}" else ""
            return f"{mark + _gib(layer.bytes):>6} "
    return ""


def _kernels(report: Residency) -> str:
    heading = [f"On chip, sm_{report.gpu.capability}", "", "tile", "threads", "smem KiB"]
    lines = [
        [
            kernel.op,
            kernel.size,
            "x".join(map(str, filter(None, kernel.tile))),
            str(kernel.threads),
            f"{kernel.shared_bytes / 1024:.1f}",
            str(kernel.registers),
            str(kernel.blocks_per_sm),
            _yes_or_no(kernel.fits),
            f"{kernel.launches:,}",
        ]
        for kernel in report.kernels
    ]
    return table([[*heading, "registers", "blocks/SM", "fits", "calls"], *lines], labels=2)


def _gib(count: int) -> str:
    return f"{count / GIB:,.2f}"


def _yes_or_no(fits: bool) -> str:
    return "yes" if fits else "NO"
