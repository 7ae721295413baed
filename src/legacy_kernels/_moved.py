"""Keeps the import paths of earlier releases working, as other names for today's modules."""

import importlib
import importlib.abc
import importlib.machinery
import sys
import types

_PREFIX = "legacy_kernels."
# The first entry that a path starts with decides.
_MOVED = {
    "residency.gpus": "hardware.gpus",
    **{f"residency.{name}": f"alphafold.{name}" for name in ("arrays", "job")},
    "residency": "commands.plan",
    "bench.cases": "ffi.benchmark",
    "bench.case": "commands.bench.inputs",
    **{name: f"commands.{name}" for name in ("bench", "info", "check.run")},
    "check.accuracy": "ffi.accuracy",
    **{f"check.{name}_reference": "check.reference" for name in ("product", "stored")},
    "check.cases": "check.problems",
    **{
        f"check.problems.{name}": "check.problems"
        for name in ("attention", "pairs", "parts", "products", "rows", "stored")
    },
    **{
        name: f"hardware.{name}"
        for name in ("capability", "cards", "child_process", "present_cards", "probes")
    },
}


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        for old, new in _MOVED.items():
            if f"{name}.".startswith(f"{_PREFIX}{old}."):
                today = name.replace(_PREFIX + old, _PREFIX + new, 1)
                return importlib.machinery.ModuleSpec(name, self, loader_state=today)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)
