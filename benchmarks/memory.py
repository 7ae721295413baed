"""Hold the estimate of `legacy-kernels plan` against XLA's memory analysis of the real model.

Exits with 1 if any case is more than 20% off. XLA's figures are kept in memory.jsonl, and a case
that is missing there is compiled first, which needs jax[cuda12] and both clients but no GPU.
"""

import argparse
import dataclasses
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from legacy_kernels.alphafold.job import DEFAULT_DEPTHS, Client, Job, Model
from legacy_kernels.commands.plan.device_memory import peak_bytes
from legacy_kernels.hardware.gpus import GIB

TOLERANCE = 0.20
RECORD = Path(__file__).with_suffix(".jsonl")

CLIENTS: tuple[Client, ...] = get_args(Client)
# Each model, and whether it has templates.
MODELS: tuple[tuple[Model, bool], ...] = (("monomer", False), ("monomer", True), ("multimer", True))


@dataclasses.dataclass(frozen=True)
class Case:
    job: Job
    gpu: str
    kernels: bool


def cases() -> Iterator[Case]:
    """ColabFold's default depths on a T4, then other cards, lengths and depths."""
    for client, (model, templates), length in itertools.product(CLIENTS, MODELS, (387, 900, 2250)):
        job = Job(length, model, *DEFAULT_DEPTHS[model], templates, client)
        yield from (Case(job, "t4", kernels) for kernels in (True, False))
    for gpu, job in (
        ("t4", Job(100, "monomer", 512, 5120, False, "older")),
        ("v100-32gb", Job(3100, "monomer", 512, 5120, False, "older")),
        ("rtx2080ti", Job(1400, "monomer", 128, 256, False, "older")),
        ("v100-16gb", Job(1500, "monomer", 1, 1, False, "newer")),
    ):
        yield from (Case(job, gpu, kernels) for kernels in (True, False))


def recorded(record: Path = RECORD) -> dict[Case, dict[str, int]]:
    """Return the bytes of XLA's arguments, outputs and temporaries."""
    lines = record.read_text().splitlines() if record.exists() else []
    entries: list[dict[str, Any]] = [json.loads(line) for line in lines]
    return {Case(Job(**e["job"]), e["gpu"], e["kernels"]): e["xla"] for e in entries}


def compile_missing(record: Path, newer_client: Path) -> None:
    """Both clients are the package `alphafold`, so each has a process of its own."""
    known = recorded(record)
    for client in CLIENTS:
        missing = [case for case in cases() if case.job.client == client and case not in known]
        if not missing:
            continue
        search_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        if client == "newer":
            if not (newer_client / "alphafold").is_dir():
                sys.exit(f"error: {newer_client} lacks the newer client; see --newer-client")
            search_path.insert(0, str(newer_client))
        print(f"Compiling {len(missing)} passes of the {client} client", file=sys.stderr)
        with record.open("a") as output:
            worker = subprocess.run(
                [sys.executable, Path(__file__).with_name("xla_memory.py")],
                input="".join(f"{json.dumps(dataclasses.asdict(case))}\n" for case in missing),
                stdout=output,
                text=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))},
            )
        if worker.returncode:
            sys.exit("error: the compilation failed; it needs jax[cuda12] and the client")


def error(case: Case, xla: Mapping[str, int]) -> float:
    """Return by what share the estimate lies above XLA's figure."""
    return peak_bytes(case.job, kernels=case.kernels) / sum(xla.values()) - 1


def format_comparison(figures: Mapping[Case, Mapping[str, int]]) -> str:
    """Return a Markdown table, with a row for each job and card."""
    heading = "Client | Model | MSA | Card | Length | With kernels: XLA, GiB | Estimate"
    lines = [f"| {heading} | Without: XLA, GiB | Estimate |", "|---" * 9 + "|"]
    for job, gpu in dict.fromkeys((case.job, case.gpu) for case in cases()):
        model = job.model + ", templates" * (job.templates and job.model == "monomer")
        depths = f"{job.msa_depth}:{job.extra_msa_depth}"
        cells = [job.client, model, depths, gpu, f"{job.length:,}"]
        for case in (Case(job, gpu, kernels) for kernels in (True, False)):
            xla = figures[case]
            cells += [f"{sum(xla.values()) / GIB:.2f}", f"{error(case, xla):+.1%}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--record",
        type=Path,
        default=RECORD,
        metavar="FILE",
        help="where XLA's figures are kept; name a new file to compile every case again",
    )
    parser.add_argument(
        "--newer-client",
        type=Path,
        default=Path(sys.prefix) / "newer-client",
        metavar="DIR",
        help="where scripts/install_newer_client.sh put it",
    )
    options = parser.parse_args(argv)
    compile_missing(options.record, options.newer_client)
    figures = recorded(options.record)
    print(format_comparison(figures))
    return int(any(abs(error(case, figures[case])) > TOLERANCE for case in cases()))


if __name__ == "__main__":
    sys.exit(main())
