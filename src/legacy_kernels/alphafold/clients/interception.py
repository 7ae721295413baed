"""What the adapters share: what the hook gives them, and ways into a client's Haiku modules."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import haiku as hk
import jax

from legacy_kernels.alphafold.job import Job
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.alphafold.modules import Parameters

# By class, what is called with its own `__call__`, the module, and the arguments.
Replacements = dict[type, Callable[..., Any]]


@dataclasses.dataclass(frozen=True)
class Hook:
    release: str  # of the client, as releases.json names it
    layout: Callable[[Job | None], Layout]  # which fits the job, if there is one
    report: Callable[[str], None]  # is told what is left to the client

    def fuses(self, is_training: bool = False) -> bool:
        if left := "initialisation" if hk.running_init() else "training" if is_training else None:
            self.report(left)
        return not left


class _Overridden:
    """A config with some settings changed. Some clients freeze theirs."""

    def __init__(self, config: Any, settings: dict[str, Any]) -> None:
        self._config = config
        vars(self).update(settings)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)


@contextlib.contextmanager
def intercepting(module: Any, intercept: Callable[..., Any], /, **settings: Any) -> Iterator[None]:
    """Send every module's `__call__` to `intercept(own, that module, *its arguments)`.

    The `settings` replace those of `module`'s global config meanwhile.
    """

    def interceptor(own: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name != "__call__":
            return own(*args, **kwargs)
        return intercept(own, context.module, *args, **kwargs)

    config = _Overridden(module.global_config, settings)
    with mock.patch.object(module, "global_config", config), hk.intercept_methods(interceptor):
        yield


def block_of(layers: Any, inputs: Any, safe_key: Any) -> tuple[Any, dict[str, Any]]:
    """Return a stack's block and the arguments that it gets. The stack holds them in a closure."""
    found = []

    def record(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        found.append((context.module, kwargs))
        return inputs

    with hk.intercept_methods(record):
        layers._f((inputs, type(safe_key)(jax.random.PRNGKey(0))))
    return found[0]


def parameters_under(scope: str) -> Parameters:
    paths = {
        f"{module}/{name}": array
        for module, arrays in hk.get_params().items()
        for name, array in arrays.items()
    }
    return Parameters.under(scope, paths)
