"""What an accelerated pass has to gain over ColabFold's --use-fast-kernels on PyPI's kernels."""

import dataclasses
import math
from collections.abc import Iterator

from legacy_kernels.alphafold.footprint import Form
from legacy_kernels.alphafold.job import DEFAULT_DEPTHS, Job, Model
from legacy_kernels.hardware.gpus import Gpu
from whole_pass import program
from whole_pass.ratios import Ratio
from whole_pass.report import Pass


def _job(length: int, model: Model = "monomer", depths: tuple[int, int] | None = None) -> Job:
    return Job(length, model, *(depths or DEFAULT_DEPTHS[model]), model == "multimer", "older")


# The least gain, by compute capability.
_GAINS = {
    "256 residues": (_job(256), {75: 2.7, 70: 2.3}),
    "512 residues": (_job(512), {75: 3.0, 70: 2.4}),
    "1,024 residues": (_job(1024), {75: 3.0, 70: 2.4}),
    "multimer, 512": (_job(512, "multimer"), {75: 3.0, 70: 2.4}),
    "one sequence, 512": (_job(512, depths=(1, 1)), {75: 4.5, 70: 4.0}),
}
_MOST_OVER_THE_FLOOR = 1.25  # at 512 residues


def ratios(gpu: Gpu) -> Iterator[Ratio]:
    def ours(job: Job, live_rows: int | None = None) -> Pass:
        return Pass(job, gpu, "accelerated", live_rows=live_rows, form=Form(job))

    for name, (job, least) in _GAINS.items():
        fused = ours(job)
        flag = dataclasses.replace(fused, route="flag", pypi=True, form=None)
        seconds = fused.seconds()
        yield Ratio(f"{name}: flag / ours, s", flag.seconds(), seconds, least[gpu.capability])
        slower = [dataclasses.replace(each, sustained=True).seconds() for each in (flag, fused)]
        yield Ratio(f"{name}: that at sustained rates", *slower)
        most = _MOST_OVER_THE_FLOOR if job == _job(512) else math.inf
        yield Ratio(f"{name}: ours / floor, s", seconds, sum(fused.floors().values()), most=most)
        yield Ratio(f"{name}: ours / flag, GiB", fused.peak_gib(), flag.peak_gib(), most=1)
    odd, even = (ours(_job(length)).seconds() for length in (527, 528))
    yield Ratio("527 / 528 residues, s", odd, even, most=1.03)
    padded, shallow = ours(_job(512), 128).seconds(), ours(_job(512, depths=(128, 1))).seconds()
    yield Ratio("128 live rows of 512:5120 / 128:1, s", padded, shallow, most=1.25)
    routes: tuple[program.Route, ...] = ("accelerated", "flag")
    own, flags = (program.compile_pass(_job(512), gpu, each, quick=False) for each in routes)
    yield Ratio(
        "compiling 512, measured here: ours / flag, s", own.seconds, flags.seconds, most=1.5
    )
