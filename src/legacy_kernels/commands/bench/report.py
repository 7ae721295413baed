"""A run's results, as a table and as JSON."""

import dataclasses
import json
from pathlib import Path

import jax

from legacy_kernels.check.backend import Backend
from legacy_kernels.commands.bench.contenders import OURS
from legacy_kernels.commands.bench.measure import Outcome
from legacy_kernels.ffi import OPS
from legacy_kernels.version import __version__

_ROW = "  {:<10}{:>11}{:>8}{:>9}{:>9}{:>7}{:>9}{:>9}"
_HEADINGS = _ROW.format("", "median us", "spread", "vs ours", "TFLOP/s", "GB/s", "peak MB", "error")
_NOTES = """\
Spread is the interquartile range over the median. "vs ours" is a time over ours, so above 1 is
slower. Rates divide the op's nominal work, with each array moved once, by the time. A time marked <
was limited by the host, and is an upper bound. Error is relative L2 against float64."""


@dataclasses.dataclass(frozen=True)
class Result:
    op: str
    role: str
    shape: str
    flops: float
    least_bytes: int | None
    outcomes: dict[str, Outcome]  # by contender


@dataclasses.dataclass
class Report:
    backend: Backend
    results: list[Result] = dataclasses.field(default_factory=list)
    stopped: str | None = None  # why, if before the last case

    @property
    def card(self) -> str:
        return str(provenance(self.backend)["card"])

    @property
    def title(self) -> str:
        return title(self.backend)

    def by_op(self) -> list[Result]:
        return sorted(self.results, key=lambda result: list(OPS).index(result.op))

    def table(self) -> str:
        lines = [self.title, _HEADINGS]
        for result in self.by_op():
            lines.append(f"{result.op}, {result.role}: {result.shape}")
            lines += [_line(name, result) for name in result.outcomes]
        lines += ["", _NOTES]
        if self.stopped:
            lines.append(f"Incomplete: {self.stopped}.")
        return "\n".join(lines)

    def write(self, path: Path) -> None:
        document = provenance(self.backend) | {
            "stopped": self.stopped,
            "results": [dataclasses.asdict(result) for result in self.by_op()],
        }
        path.write_text(json.dumps(document, indent=2) + "\n")


def provenance(backend: Backend) -> dict[str, object]:
    gpu = backend.gpu
    return {
        "card": "no card (emulator)" if gpu is None else gpu.device_kind,
        "compute_capability": None if gpu is None else gpu.compute_capability,
        "family": f"sm_{backend.cc}",
        "version": __version__,
        "jax": jax.__version__,
    }


def title(backend: Backend) -> str:
    return "{family} kernels, measured on {card} with jax {jax}".format_map(provenance(backend))


def describe(outcome: Outcome) -> str:
    if outcome.timing is None:
        return f"{outcome.status}: {outcome.reason}"
    return f"{outcome.timing.median_us:.1f} us"


def _line(name: str, result: Result) -> str:
    outcome, ours = result.outcomes[name], result.outcomes[OURS].timing
    if (timing := outcome.timing) is None:
        return f"  {name:<10}{describe(outcome)}"
    low, high = timing.quartiles_us
    return _ROW.format(
        name,
        "<" * timing.host_bound + f"{timing.median_us:.1f}",
        f"{(high - low) / timing.median_us:.1%}",
        "-" if ours is None else f"{timing.median_us / ours.median_us:.2f}",
        f"{outcome.tflops:.1f}",
        f"{outcome.gb_per_s:.0f}",
        "-" if outcome.peak_bytes is None else f"{outcome.peak_bytes / 1e6:.0f}",
        f"{outcome.error:.1e}",
    )
