"""A run's times as a picture. Matplotlib is optional."""

import importlib
from pathlib import Path

from legacy_kernels.commands.bench.contenders import NAMES
from legacy_kernels.commands.bench.report import Report


def write(report: Report, path: Path) -> str:
    """Draw the plot if that is possible, and return a line that says which."""
    results = [
        result
        for result in report.by_op()
        if any(outcome.timing for outcome in result.outcomes.values())
    ]
    if not results:
        return "No plot: nothing was timed"
    try:
        # Not pyplot, which would look for a display.
        figures = importlib.import_module("matplotlib.figure")
    except ImportError:
        return "No plot: matplotlib is not installed"

    figure = figures.Figure(figsize=(10, 1.6 + 0.45 * len(results)), layout="constrained")
    axes = figure.subplots()
    names = dict.fromkeys([*NAMES, *(name for result in results for name in result.outcomes)])
    for index, name in enumerate(names):
        timings = {
            place + 0.5 * ((index + 0.5) / len(names) - 0.5): outcome.timing
            for place, result in enumerate(results)
            if (outcome := result.outcomes.get(name)) and outcome.timing
        }
        if not timings:
            continue
        below = [max(0, each.median_us - each.quartiles_us[0]) for each in timings.values()]
        above = [max(0, each.quartiles_us[1] - each.median_us) for each in timings.values()]
        # Points, since a bar's length means nothing on a logarithmic axis.
        axes.errorbar(
            [each.median_us for each in timings.values()],
            list(timings),
            xerr=[below, above],
            fmt="osD^"[index % 4],
            color=f"C{index}",
            label=name,
        )
    labels = [f"{result.op}, {result.role}\n{result.shape}" for result in results]
    axes.set_yticks(range(len(results)), labels, fontsize=8)
    axes.set_yticks([place + 0.5 for place in range(len(results))], minor=True)
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_xscale("log")
    axes.set_xlabel("microseconds a call (median and quartiles; left is faster)")
    axes.grid(axis="x", alpha=0.3)
    axes.grid(axis="y", which="minor", alpha=0.3)
    figure.suptitle(report.title)
    figure.legend(loc="outside lower center", ncols=len(names))
    figure.savefig(path, dpi=130)
    return f"Wrote {path}"
