"""The modelled cost of one pass, in all and by module."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from legacy_kernels.alphafold.footprint import Form
from legacy_kernels.alphafold.job import Job
from legacy_kernels.hardware.cards import Card, card_like
from legacy_kernels.hardware.gpus import GIB, Gpu
from legacy_kernels.text import table
from whole_pass import program, timeline
from whole_pass.compiling import Compiled
from whole_pass.timeline import Entry, seconds_of

compiled = functools.cache(program.compile_pass)
compiled_fold = functools.cache(program.compile_fold)


@dataclasses.dataclass(frozen=True)
class Pass:
    job: Job
    gpu: Gpu
    route: program.Route
    pypi: bool = False  # charge the kernels PyPI's bounds
    sustained: bool = False
    live_rows: int | None = None  # of both MSAs together, which fill the trunk's first
    form: Form | None = None  # to cost `fold`'s own program, on one of its cards

    @property
    def compiled(self) -> Compiled:
        if self.form:
            return compiled_fold(self.form, self.gpu)
        return compiled(self.job, self.gpu, self.route)

    def entries(self) -> list[Entry]:
        live = {}
        if self.live_rows is not None:
            trunk = min(self.live_rows, self.job.msa_depth)
            live = {"trunk": trunk, "extra": min(self.live_rows - trunk, self.job.extra_msa_depth)}
        cards = self.form.cards if self.form else 1
        return self.compiled.entries(self.card, live, cards, pypi=self.pypi)

    @property
    def card(self) -> Card:
        card = card_like(self.gpu.capability)
        return timeline.sustained(card) if self.sustained else card

    def seconds(self) -> float:
        return seconds_of(self.entries())

    def floors(self) -> dict[timeline.Place, float]:
        return timeline.floor_seconds(program.jaxpr_of(self.job, "default"), self.card)

    def peak_gib(self) -> float:
        return sum(self.compiled.memory.values()) / GIB


def format_breakdown(costed: Pass) -> str:
    entries, floors = costed.entries(), costed.floors()
    whole = seconds_of(entries)

    def rows(groups: Mapping[str, tuple[Sequence[Entry], float | None]]) -> list[list[str]]:
        return [
            [
                *(name, f"{seconds_of(own):.3f}", f"{seconds_of(own) / whole:.1%}"),
                f"{sum(entry.dram_bytes for entry in own) / 1e9:.1f}",
                f"{sum(entry.launches for entry in own):,}",
                "" if floor is None else f"{floor:.3f}",
            ]
            for name, (own, floor) in sorted(groups.items(), key=lambda g: -seconds_of(g[1][0]))
        ] + [[""] * 6]

    by_place = {
        ": ".join(place): ([e for e in entries if e.place == place], floors.get(place, 0.0))
        for place in {entry.place for entry in entries}
    }
    by_kind = {
        kind: ([e for e in entries if e.kind == kind], None) for kind in {e.kind for e in entries}
    }
    lines = [["", "seconds", "share", "DRAM GB", "launches", "floor"]]
    lines += rows({"pass": (entries, sum(floors.values()))}) + rows(by_place) + rows(by_kind)
    return f"{table(lines, labels=1)}\nXLA's peak memory is {costed.peak_gib():.2f} GiB."
