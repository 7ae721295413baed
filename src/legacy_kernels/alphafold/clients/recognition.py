"""Tells whether a client's model code is what the adapters were written against.

A changed module would otherwise be replaced by the formula that it used to have. Comments,
docstrings and layout do not count. releases.json holds the fingerprints of what each adapter
replaces or relies on. Whoever has checked a new release adds the output of

    python -m legacy_kernels.alphafold.clients.recognition ADAPTER
"""

import ast
import functools
import importlib.metadata
import importlib.util
import inspect
import json
import logging
import sys
import zlib
from pathlib import Path
from typing import Any

# By adapter, the package that holds the model's code.
PACKAGES = {
    "alphafold2": "alphafold.model",
    "colabdesign": "colabdesign.af.alphafold.model",
    "alphafold3": "alphafold3.model.network",
}
COLABFOLD = "alphafold-colabfold"

_logger = logging.getLogger("legacy_kernels")
_INSTALL = 'Install one with: pip install "colabfold[alphafold]==1.6.3"'


@functools.cache
def releases() -> dict[str, dict[str, dict[str, str]]]:
    """Return the fingerprints by adapter, release and definition."""
    return json.loads(Path(__file__).with_name("releases.json").read_text())  # type: ignore[no-any-return]


def installed() -> dict[str, str]:
    """Return the release of each client that is recognised, by its adapter.

    Raises:
        ImportError: there is no client, or none can be imported.
        RuntimeError: none is recognised.
    """
    found, failures = {}, []
    for adapter in filter(_is_present, PACKAGES):
        try:
            found[adapter] = release_of(adapter)
        except (ImportError, RuntimeError) as failure:
            failures.append(failure)
    if not found:
        raise (failures or [ImportError(f"accelerate: no AlphaFold is installed. {_INSTALL}")])[0]
    for each in failures:
        _logger.warning("%s. That one is left as it is", each)
    return found


def require_colabfold() -> None:
    """Raise ImportError or RuntimeError without the model code for which seeded.py is written."""
    if not _is_present("alphafold2"):
        raise ImportError(f"ColabFold's AlphaFold2 is not installed. {_INSTALL}")
    if not (release := release_of("alphafold2")).startswith(COLABFOLD):
        raise ImportError(f"the AlphaFold2 here is {release}, expected {COLABFOLD}. {_INSTALL}")


def release_of(adapter: str) -> str:
    package, known = PACKAGES[adapter], releases()[adapter]
    try:
        importlib.import_module(f"{package}.modules")
    except (ImportError, OSError) as failure:
        raise ImportError(f"accelerate: {package} cannot be imported ({failure})") from failure
    found = _fingerprints(adapter)
    differences = {
        release: [name for name in own if found[name] != own[name]]
        for release, own in known.items()
    }
    nearest = min(differences, key=lambda release: len(differences[release]))
    if differences[nearest]:
        raise RuntimeError(
            f"accelerate: {package} here is none of {', '.join(known)}. "
            f"It differs from {nearest} in {', '.join(differences[nearest])}"
        )
    return nearest


def _is_present(adapter: str) -> bool:
    if adapter == "alphafold3":  # AlphaPulldown ships another under the same name.
        return any(importlib.metadata.distributions(name="alphafold3-colabfold"))
    return importlib.util.find_spec(PACKAGES[adapter].partition(".")[0]) is not None


def _fingerprints(adapter: str) -> dict[str, str]:
    names = next(iter(releases()[adapter].values()))
    return {name: _fingerprint(f"{PACKAGES[adapter]}.{name}") for name in names}


def _fingerprint(name: str) -> str:
    module, _, attribute = name.rpartition(".")
    try:
        definition = getattr(importlib.import_module(module), attribute)
        # Method by method, so that one that was replaced at run time shows too.
        members = vars(definition) if inspect.isclass(definition) else {attribute: definition}
        words = [
            _words(member)
            for key, member in sorted(members.items())
            if callable(member)
            and key != "loss"
            and (key in ("__init__", "__call__") or not key.startswith("__"))
        ]
    except (ImportError, AttributeError, OSError, SyntaxError, TypeError):
        return "missing"
    return f"{zlib.crc32(repr(words).encode()):08x}"


def _words(function: Any) -> list[object]:
    """List a function's syntax in a form that does not change with Python's version."""
    source = inspect.getsource(function)
    tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    words: list[object] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
        plain = [
            value for _, value in ast.iter_fields(node) if isinstance(value, str | int | float)
        ]
        # Counting the children fixes the tree's shape, and so the indentation.
        words += [type(node).__name__, len([*ast.iter_child_nodes(node)]), *plain]
    return words


if __name__ == "__main__":
    print(json.dumps(_fingerprints(sys.argv[1]), indent=2))
