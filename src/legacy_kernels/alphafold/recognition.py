"""Tells whether the installed client's model code is what the fused stacks were written against.

A changed module would otherwise be replaced by the formula that it used to have. Comments,
docstrings and layout do not count. `python -m legacy_kernels.alphafold.recognition` prints the
installed client's fingerprints, for whoever has checked a new release and adds it here.
"""

import ast
import importlib
import inspect
import zlib
from typing import Any

from legacy_kernels.alphafold.job import Client

_RELEASES: dict[str, Client] = {"2.3.20": "older", "2.3.28": "newer"}
# What is replaced or relied on, under alphafold.model, with its fingerprint in each release.
_FINGERPRINTS = {
    "common_modules.LayerNorm": ("e3d0ee62", "e5acbf1d"),
    "common_modules.Linear": ("dddf95e8", "dddf95e8"),
    "folding.FoldIteration": ("bb973761", "bb973761"),
    "folding.InvariantPointAttention": ("63e271dc", "63e271dc"),
    "folding.generate_affines": ("3c6891ab", "3c6891ab"),
    "folding_multimer.FoldIteration": ("d7ce4987", "d7ce4987"),
    "folding_multimer.InvariantPointAttention": ("01cd6c11", "01cd6c11"),
    "folding_multimer.PointProjection": ("e95f012b", "e95f012b"),
    "folding_multimer.generate_monomer_rigids": ("408f098b", "408f098b"),
    "layer_stack._LayerStack": ("cc3a17b1", "cc3a17b1"),
    "layer_stack._LayerStackNoState": ("626f8706", "626f8706"),
    "modules.Attention": ("73676dc1", "2b36b300"),
    "modules.DistogramHead": ("078ed5e8", "078ed5e8"),
    "modules.EmbeddingsAndEvoformer": ("357eeea6", "347b1cab"),
    "modules.EvoformerIteration": ("ea68d7f9", "960208da"),
    "modules.GlobalAttention": ("e30a7902", "e30a7902"),
    "modules.MSAColumnAttention": ("f6c30919", "5bd06e51"),
    "modules.MSAColumnGlobalAttention": ("31c3aa9e", "effb78bc"),
    "modules.MSARowAttentionWithPairBias": ("06399b72", "6808a82d"),
    "modules.OuterProductMean": ("1d3fc89c", "b8d4a390"),
    "modules.PredictedAlignedErrorHead": ("b5190fd3", "b5190fd3"),
    "modules.SingleTemplateEmbedding": ("8364fae7", "8364fae7"),
    "modules.TemplateEmbedding": ("d5e9ecf0", "d5e9ecf0"),
    "modules.TemplatePairStack": ("bd8516e6", "bd8516e6"),
    "modules.Transition": ("4dd96081", "8494632d"),
    "modules.TriangleAttention": ("0da76964", "edf30287"),
    "modules.TriangleMultiplication": ("0cbb8894", "4de7dfca"),
    "modules._layer_norm": ("0b8842c1", "0b8842c1"),
    "modules.apply_dropout": ("bd6fa330", "bd6fa330"),
    "modules.dgram_from_positions": ("70bdbde1", "70bdbde1"),
    "modules.dropout_wrapper": ("387902e7", "952e3142"),
    "modules_multimer.EmbeddingsAndEvoformer": ("8883dac6", "8f2f727e"),
    "modules_multimer.SingleTemplateEmbedding": ("668e05b7", "668e05b7"),
    "modules_multimer.TemplateEmbedding": ("7572b12e", "449b0d2f"),
    "modules_multimer.TemplateEmbeddingIteration": ("e7a6eab9", "e7a6eab9"),
}


def known_client() -> Client:
    """Say which one is installed. Raise ImportError for none, and RuntimeError for another."""
    try:
        importlib.import_module("alphafold.model.modules")
    except ImportError as failure:
        raise ImportError(
            f"accelerate: AlphaFold2 cannot be imported ({failure}). "
            'Install it with: pip install "colabfold[alphafold]==1.6.3"'
        ) from failure
    found = {name: _fingerprint(name) for name in _FINGERPRINTS}
    differences = {
        release: [name for name, known in _FINGERPRINTS.items() if found[name] != known[index]]
        for index, release in enumerate(_RELEASES)
    }
    nearest = min(differences, key=lambda release: len(differences[release]))
    if differences[nearest]:
        raise RuntimeError(
            f"accelerate: this AlphaFold2 is not alphafold-colabfold {' or '.join(_RELEASES)}. "
            f"In alphafold.model it differs from {nearest} in {', '.join(differences[nearest])}"
        )
    return _RELEASES[nearest]


def _fingerprint(name: str) -> str:
    module, _, attribute = name.partition(".")
    try:
        definition = getattr(importlib.import_module(f"alphafold.model.{module}"), attribute)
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
    for each in _FINGERPRINTS:
        print(each, _fingerprint(each))
