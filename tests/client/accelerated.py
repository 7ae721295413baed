"""Seeded trunks under `accelerate()`, compiled once and then run on many inputs."""

import copy
import dataclasses
import functools

from legacy_kernels import emulator, registry
from legacy_kernels.alphafold.draws import Live
from legacy_kernels.alphafold.job import Job
from legacy_kernels.commands.check import model


@dataclasses.dataclass(frozen=True)
class Case(model.Case):
    changes: tuple[tuple[str, object], ...] = ()  # to the model's config, by dotted paths

    def settings(self):
        whole = super().settings()
        whole.model.update_from_flattened_dict(dict(self.changes))
        return whole

    def having(self, changes):
        return dataclasses.replace(self, changes=tuple(changes.items()))


# The monomer's trunk has the outer product's deep method, and the multimer's the shallow one.
MONOMER = Case(Job(13, "monomer", 44, 24, True, "older"), Live(11, 35, 9, 2), blocks=1)
MULTIMER = Case(Job(10, "multimer", 9, 40, True, "older"), Live(9, 9, 37, 3), blocks=1)


class Trunk:
    """A case on a backend. Its `parameters` and `features` are copies, to be edited."""

    def __init__(self, case, backend):
        self.backend, self.trial = backend, _trial(case, backend.device)
        self.parameters, self.key, self.features = copy.deepcopy(self.trial.arguments)
        self._fused = _fused(self.trial, backend)

    def run(self):
        """Keep both paths' outputs and the emulator's counters, and return the larger error."""
        self.backend.target("attention")
        arguments = self.parameters, self.key, self.features
        with emulator.counting() as self.counters:
            self.outputs = self._fused(*arguments)
        self.expected = self.trial.in_float32(*arguments)
        assert self.backend.gpu or self.calls("trimul_update")
        return self.error(self.expected)

    def error(self, expected):
        errors = list(self.trial.errors(self.outputs, expected).values())
        assert all(error >= 0 for error in errors), "not finite"
        return max(errors)

    def calls(self, op):
        return self.counters.calls.get(registry.generation_symbol(op, self.backend.cc), 0)

    def scale(self, gain, *endings):
        """Multiply the parameters whose paths end so, by a number or by a function of them."""
        for ending in endings:
            found = [
                (own, name)
                for module, own in self.parameters.items()
                for name in own
                if f"{module}/{name}".endswith(ending)
            ]
            assert found, ending
            for own, name in found:
                own[name] *= gain(own[name]) if callable(gain) else gain


_trial = functools.cache(model.Trial)
_fused = functools.cache(model.Trial.accelerated)
