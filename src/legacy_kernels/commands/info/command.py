"""The options of `legacy-kernels info`. The rest is imported only when it runs."""

import argparse
import json
import math
import shutil

SUMMARY = "say what is installed, and whether ColabFold will use it"

# On a cluster's shared file system, importing JAX can take a minute.
_TIME_LIMIT_SECONDS = 90.0
_NARROWEST, _WIDEST = 60, 120


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Say what is installed, whether ColabFold will use these kernels on this machine, and if "
        "not, why and what cures it. Needs no GPU and no driver."
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")
    parser.add_argument(
        "--strict", action="store_true", help="exit with 1 unless ColabFold will use the kernels"
    )
    parser.add_argument(
        "--time-limit",
        type=_seconds,
        default=_TIME_LIMIT_SECONDS,
        metavar="SECONDS",
        help="for each question put to the driver or to JAX (default %(default)g)",
    )
    parser.set_defaults(run=_run)


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, got {text!r}")


def _run(options: argparse.Namespace) -> int:
    from legacy_kernels.commands.info.facts import gather_facts
    from legacy_kernels.commands.info.report import Report
    from legacy_kernels.commands.info.text import render

    report = Report.of(gather_facts(options.time_limit))
    if options.json:
        print(json.dumps(report.as_json(), indent=2))
    else:
        columns = shutil.get_terminal_size(fallback=(100, 24)).columns
        print(render(report, min(max(columns, _NARROWEST), _WIDEST)))
    return int(options.strict and not report.will_use)
