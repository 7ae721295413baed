"""The installed distributions, found without importing any of them."""

import dataclasses
import email.message
import email.parser
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

OUR_NAME = "colabfold-legacy-kernels"


@dataclasses.dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    folder: Path  # the .dist-info
    metadata: email.message.Message


def installed(*prefixes: str) -> Iterator[Distribution]:
    """Yield every distribution whose name has one of the prefixes, in the order of `sys.path`.

    `importlib.metadata` does not tell which folder a record is in, and the cures must name it.
    """
    for site in dict.fromkeys(map(os.path.realpath, sys.path)):
        for folder in sorted(Path(site).glob("*.dist-info")):
            name = canonicalize_name(folder.name.partition("-")[0])
            if not name.startswith(prefixes):
                continue
            metadata = email.parser.HeaderParser().parsestr(read_text(folder / "METADATA"))
            # An interrupted pip leaves folders with no metadata.
            if version := metadata["Version"]:
                yield Distribution(name, version, folder, metadata)


def in_effect(*prefixes: str) -> dict[str, Distribution]:
    """Return, by name, those that no other of the same name comes before."""
    first: dict[str, Distribution] = {}
    for distribution in installed(*prefixes):
        first.setdefault(distribution.name, distribution)
    return first


def read_text(path: Path) -> str:
    """Return a file's text, which is empty if it is absent or unreadable."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
