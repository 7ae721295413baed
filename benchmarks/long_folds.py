"""Compile the passes that `legacy-kernels fold` runs on long proteins, for described cards.

Each line gives XLA's own account of one card's memory beside `plan`'s estimate, and the modelled
time. It needs what pass_cost.py needs, and about a minute a line. It exits with 1 if a target is
missed. docs/memory.md gives the method.
"""

import argparse
import itertools
import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import jax

from legacy_kernels.alphafold import footprint, forms
from legacy_kernels.alphafold.job import DEFAULT_DEPTHS, Job, Model
from legacy_kernels.hardware import gpus
from legacy_kernels.hardware.gpus import GIB
from whole_pass import report, timeline

# Assumed, in bytes a second that one card sends while it receives as much.
LINKS = {"PCIe": 10e9, "NVLink": 50e9}
_MOST_OVERESTIMATE = 1.10
_MOST_SLOWDOWN = 1.25  # of the leanest form


class Case(NamedTuple):
    gpu: str
    cards: int
    model: Model
    length: int
    strips: int | None = None  # by default as `fold` chooses

    def form(self) -> footprint.Form:
        job = Job(self.length, self.model, *DEFAULT_DEPTHS[self.model], True, "older")
        if self.strips:
            return footprint.Form(job, self.strips, self.cards)
        return footprint.fastest_form(job, gpus.named(self.gpu).memory_bytes, self.cards)

    def costed(self) -> report.Pass:
        form = self.form()
        return report.Pass(form.job, gpus.named(self.gpu), "accelerated", form=form)


def longest(gpu: str, cards: int, model: Model) -> Case:
    case = Case(gpu, cards, model, 1)
    room = gpus.named(gpu).memory_bytes
    return case._replace(length=footprint.longest(case.form().job, room, cards))


def limits() -> Iterator[tuple[Case, int]]:
    """Yield the longest protein that `plan` allows, with the length that it has to reach."""
    for model in DEFAULT_DEPTHS:
        yield longest("t4", 1, model), 3600
        yield longest("v100-32gb", 1, model), 5400
        yield longest("t4", 2, model), 4700
        yield longest("t4", 4, model), round(1.75 * longest("t4", 1, model).length)


def show(case: Case) -> tuple[int, float]:
    """Print a case's line, and return XLA's bytes and the seconds without any exchange."""
    form, costed = case.form(), case.costed()
    peak, entries = round(costed.peak_gib() * GIB), costed.entries()
    seconds, sent = timeline.seconds_of(entries), sum(each.sent_bytes for each in entries)
    line = (
        f"{case.cards} x {case.gpu:9} {case.model:8} {case.length:5,} residues, {form.strips:2} "
        f"strips: XLA {peak / GIB:5.2f} GiB, estimate {form.peak_bytes / peak - 1:+.1%}, "
        f"{seconds:.2f} s"
    )
    if sent:
        times = (f"{seconds + sent / rate:.2f} s over {link}" for link, rate in LINKS.items())
        line += f"; each card sends {sent / 1e9:.1f} GB: {', '.join(times)}"
    print(line, flush=True)
    return peak, seconds


def missed_in_memory() -> Iterator[str]:
    for case, least in limits():
        peak, _ = show(case)
        if case.length < least:
            yield f"{case} is shorter than {least}"
        if not peak <= case.form().peak_bytes <= _MOST_OVERESTIMATE * peak:
            yield f"the estimate for {case} is unsafe, or too high"


def missed_in_time() -> Iterator[str]:
    """The leanest form is compared where a T4 first needs any strips."""
    for gpu in ("t4", "v100-16gb"):
        whole, lean = (show(Case(gpu, 1, "monomer", 2000, n))[1] for n in (1, forms.STRIPS[-1]))
        if lean > _MOST_SLOWDOWN * whole:
            yield f"the leanest form takes {lean / whole:.2f} times as long on a {gpu}"


def show_sharing() -> None:
    for gpu, counts in (("t4", (1, 2, 4)), ("v100-16gb", (1, 2))):
        for length, cards in itertools.product((512, 1024, 2048), counts):
            show(Case(gpu, cards, "monomer", length))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="GPU,CARDS,MODEL,LENGTH[,STRIPS]")
    parser.add_argument("--sharing", action="store_true", help="compare 1, 2 and 4 cards instead")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    warnings.filterwarnings("ignore", "Explicitly requested dtype int64")
    print(f"Modelled, not measured: one pass with templates, with jax {jax.__version__}.")
    for words in (text.split(",") for text in options.cases):
        show(Case(*(int(word) if word.isdigit() else word for word in words)))  # type: ignore[arg-type]
    if options.sharing:
        show_sharing()
    missed = [] if options.cases or options.sharing else [*missed_in_memory(), *missed_in_time()]
    print(*(f"MISSED: {each}" for each in missed), sep="\n", end="\n" * bool(missed))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
