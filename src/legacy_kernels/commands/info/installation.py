"""This package as it lies on disk, and what ColabFold gets when it imports it.

The package on PyPI has the same distribution and import names. pip swaps one for the other
cleanly, but `--ignore-installed`, `--target` and a second folder on `sys.path` mix the two.
"""

import base64
import contextlib
import csv
import dataclasses
import hashlib
import importlib
import importlib.util
import json
import sys
from pathlib import Path

from legacy_kernels import registry
from legacy_kernels.commands.info import distributions
from legacy_kernels.commands.info.distributions import OUR_NAME, Distribution, read_text
from legacy_kernels.version import __version__

IMPORT_NAME = "colabfold_legacy_kernels"

_SITE = Path(registry.__file__).resolve().parents[1]


@dataclasses.dataclass(frozen=True)
class Installation:
    version: str
    location: str  # the folder on sys.path
    source: str | None  # the URL of the wheel or source tree that pip was given
    imported_from: str | None  # where `import colabfold_legacy_kernels` leads
    import_is_ours: bool
    files_checked: int  # against the hashes in RECORD; none in a checkout
    changed_files: tuple[str, ...]
    other_records: tuple[str, ...]  # .dist-info folders of the same name, beside ours


def inspect_installation() -> Installation:
    beside = [each for each in distributions.installed(OUR_NAME) if each.folder.parent == _SITE]
    records = [each for each in beside if each.name == OUR_NAME]
    ours = next((each for each in records if each.version == __version__), None)
    hashes = _recorded_hashes(ours) if ours else {}
    return Installation(
        version=__version__,
        location=str(_SITE),
        source=_source(ours) if ours else None,
        imported_from=_imported_from(),
        import_is_ours=_import_is_ours(),
        files_checked=len(hashes),
        changed_files=tuple(name for name, known in hashes.items() if _hash(name) != known),
        other_records=tuple(str(each.folder) for each in records if each is not ours),
    )


def _recorded_hashes(distribution: Distribution) -> dict[str, str]:
    rows = csv.reader(read_text(distribution.folder / "RECORD").splitlines())
    packages = ("legacy_kernels/", f"{IMPORT_NAME}/")
    return {
        row[0]: row[1].removeprefix("sha256=")
        for row in rows
        if len(row) > 1 and row[0].startswith(packages) and row[1].startswith("sha256=")
        # conda records its bytecode, which Python is free to rewrite.
        if not row[0].endswith(".pyc")
    }


def _hash(name: str) -> str | None:
    try:
        digest = hashlib.sha256((_SITE / name).read_bytes()).digest()
    except OSError:
        return None
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def _source(distribution: Distribution) -> str | None:
    try:
        origin = json.loads(read_text(distribution.folder / "direct_url.json"))
        if vcs := origin.get("vcs_info"):
            return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
        return str(origin["url"])
    except (ValueError, KeyError):
        return None


def _imported_from() -> str | None:
    spec = importlib.util.find_spec(IMPORT_NAME)
    if spec is None or spec.origin is None:
        return None
    origin = Path(spec.origin)
    package = origin.parent if spec.submodule_search_locations else origin
    return str(package.parent.resolve() / package.name)


def _import_is_ours() -> bool:
    """Import it as ColabFold does. Whatever it prints must stay out of `--json`."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return importlib.import_module(IMPORT_NAME).library_path is registry.library_path
    except Exception:
        return False
