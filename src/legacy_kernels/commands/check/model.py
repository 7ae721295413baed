"""Holds a short seeded AlphaFold2 trunk, accelerated, to the client's own float32 path."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from legacy_kernels import ffi
from legacy_kernels.alphafold import draws, hook, seeded
from legacy_kernels.alphafold.job import Job
from legacy_kernels.check.backend import Backend
from legacy_kernels.commands.check.run import summarise
from legacy_kernels.ffi import accuracy
from legacy_kernels.text import table

RELATIVE_L2_LIMIT = 4e-3
REPRESENTATIONS = ("pair", "single")

# What every fused stack with an MSA calls, and the client's own code without kernels never does.
FUSED_OPS = ("attention_packed_trim", "ln_gated_dual_proj", "trimul_update", "gated_output")

# From a case's arguments to the representations, on the host.
Trunk = Callable[..., dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Case:
    job: Job
    live: draws.Live
    # The multimer reads the extra MSA at the start of a block, so only a second sees its attention.
    blocks: int = 2

    def label(self) -> str:
        job = self.job
        return f"{job.model}, {job.length} residues, MSA {job.msa_depth}:{job.extra_msa_depth}"

    def settings(self) -> Any:
        whole = seeded.settings(self.job, blocks=self.blocks)
        # Chunks of four rows only save memory, and take twice as long to compile.
        whole.model.global_config.update(bfloat16=False, subbatch_size=4096)
        return whole

    def arguments(self) -> tuple[Any, Any, Any]:
        """Return the parameters, the random key and the features."""
        shapes = seeded.parameter_shapes(seeded.trunk(self.settings()), self.job)
        return draws.parameters(shapes), draws.KEY, draws.features(self.job, self.live)


# Each has padding, templates, and stacks on both sides of the outer product's change of method.
CASES = (
    Case(Job(21, "monomer", 44, 24, True, "older"), draws.Live(19, 35, 9, 2)),
    Case(Job(18, "multimer", 9, 40, True, "older"), draws.Live(17, 9, 37, 3)),
)
# Several tiles along every axis, which would take the emulator too long.
FULL_CARD_CASES = (Case(Job(203, "monomer", 260, 600, True, "older"), draws.Live(197, 120, 550)),)


class Trial:
    """A case's inputs, and its trunk on the client's float32 path on `device`."""

    def __init__(self, case: Case, device: jax.Device) -> None:
        self.case, self._device = case, device
        self.arguments = case.arguments()
        # Newer cards would round the operands to TF32.
        with hook.suspended(), jax.default_matmul_precision("highest"):
            self.in_float32 = self._compiled(self._lower())

    def accelerated(self, backend: Backend) -> Trunk:
        """Return the fused trunk. Raise RuntimeError if it does not call the kernels."""
        targets = [backend.target(op) for op in FUSED_OPS]
        with jax.default_device(self._device), hook.accelerate(backend.cc):
            lowered = self._lower()
        text = lowered.as_text()
        if missing := [target for target in targets if f"@{target}(" not in text]:
            raise RuntimeError(f"the accelerated model does not call {', '.join(missing)}")
        return self._compiled(lowered)

    def errors(self, outputs: dict[str, Any], expected: dict[str, Any]) -> dict[str, float]:
        """Return the relative L2 errors without the padding, which only has to be finite."""
        live = slice(self.case.live.residues)
        where = {"pair": (live, live), "single": (live,)}
        return {
            name: accuracy.measure(
                [outputs[name][where[name]]], [expected[name][where[name]].astype(float)]
            ).error
            if np.isfinite(outputs[name]).all()
            else np.nan
            for name in REPRESENTATIONS
        }

    def _lower(self) -> Any:
        with jax.default_device(self._device):
            return jax.jit(seeded.trunk(self.case.settings()).apply).lower(*self.arguments)

    def _compiled(self, lowered: Any) -> Trunk:
        program = lowered.compile()
        return lambda *arguments: jax.device_get(program(*jax.device_put(arguments, self._device)))


def run_model_checks(backends: list[Backend]) -> bool:
    """Print a table for each backend and a closing line. Return whether every case passed."""
    warnings.filterwarnings("ignore", module="alphafold")
    trial_of, verdicts = functools.cache(Trial), []
    for backend in backends:
        print(backend.describe(), flush=True)
        lines = [["seeded AlphaFold2", *REPRESENTATIONS, "verdict"]]
        for case in CASES if backend.gpu is None else CASES + FULL_CARD_CASES:
            try:
                trial = trial_of(case, backend.device)
                trunks = trial.accelerated(backend), trial.in_float32
                errors = trial.errors(*(trunk(*trial.arguments) for trunk in trunks)).values()
            except (RuntimeError, ffi.RefusedCall) as failure:
                print(f"{case.label()}: {str(failure).splitlines()[0]}")
                errors = dict.fromkeys(REPRESENTATIONS, np.nan).values()
            verdicts.append(all(error <= RELATIVE_L2_LIMIT for error in errors))
            figures = (f"{error:.1e}" for error in errors)
            lines.append([case.label(), *figures, "ok" if verdicts[-1] else "FAIL"])
        print(table(lines, labels=1), end="\n\n", flush=True)
    print(f"Error is relative L2 against the float32 path; the limit is {RELATIVE_L2_LIMIT:.0e}.")
    return summarise(verdicts)
