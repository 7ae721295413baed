"""Traces one pass of the installed client on abstract arrays, and compiles it for a card."""

from typing import Any

import described_card
from cost_model import ModelError
from legacy_kernels import ffi
from legacy_kernels.alphafold import draws, hook, recycling, seeded
from legacy_kernels.alphafold.footprint import Form
from legacy_kernels.alphafold.job import Job
from legacy_kernels.alphafold.layout import Layout, mesh_of
from legacy_kernels.alphafold.seeded import Route as Route
from legacy_kernels.hardware.capability import TURING
from legacy_kernels.hardware.gpus import Gpu
from whole_pass.calls import Call, count_calls
from whole_pass.compiling import Compiled, compile_traced, processor_seconds


def arguments(job: Job) -> tuple[Any, ...]:
    """Return the abstract weights, random key and features of one pass."""
    return seeded.weight_shapes(job), draws.KEY, draws.feature_shapes(job)


def jaxpr_of(job: Job, route: Route) -> Any:
    return seeded.trace(job, route, TURING, arguments(job)).jaxpr.jaxpr


def calls_of(job: Job, route: Route) -> dict[Call, int]:
    return count_calls(jaxpr_of(job, route))


def compile_pass(job: Job, gpu: Gpu, route: Route, *, quick: bool = True) -> Compiled:
    """Without `quick` the machine code is optimised too, which changes only `seconds`."""
    placed = described_card.placed(arguments(job), gpu)
    started = processor_seconds()
    traced = seeded.trace(job, route, gpu.capability, placed)
    compiled = compile_traced(traced, started, quick=quick)
    if bool(compiled.calls) == (route == "default"):
        raise ModelError(f"the client's use of the kernels does not match the route {route}")
    return compiled


def compile_fold(form: Form, gpu: Gpu) -> Compiled:
    """Compile the pass that `legacy-kernels fold` runs in this form."""
    started, job = processor_seconds(), form.job
    mesh = mesh_of(described_card.devices(gpu, form.cards))
    layout = Layout(ffi.Target(gpu.capability), form.strips, mesh)
    with hook.accelerate(gpu.capability):
        apply = seeded.runner(seeded.settings(job)).apply
        own = recycling.Pass(apply, recycling.Outputs(), {}, lambda: hook.laid_out(layout), layout)
        weights, key, features = arguments(job)
        del features["prev"]
        given = weights, key, features, own.recycled_shapes(features)
        traced = own.trace(*described_card.placed(given, gpu, layout.sharding()))
    return compile_traced(traced, started)
