"""Inspects the wheels and the sdist of a release. It needs auditwheel."""

import argparse
import json
import re
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]

MAX_WHEEL_BYTES = 15_000_000
_GLIBC = (2, 28)
_TAG = "cp310-abi3-manylinux_2_28_x86_64"

_BUILT_FILES = (
    "colabfold_legacy_kernels/kernels/sm70/liblegacy_kernels.so",
    "colabfold_legacy_kernels/kernels/sm70/contents.json",
    "colabfold_legacy_kernels/kernels/sm70/resources.json",
    "colabfold_legacy_kernels/kernels/sm75/liblegacy_kernels.so",
    "colabfold_legacy_kernels/kernels/sm75/contents.json",
    "colabfold_legacy_kernels/kernels/sm75/resources.json",
    "legacy_kernels/_native.abi3.so",
    "legacy_kernels/version.txt",
)
_TYPE_MARKERS = ("colabfold_legacy_kernels/py.typed", "legacy_kernels/py.typed")
_NOTICE = "third_party/NOTICE.md"

# Enough to build the wheel, to test it and to read about it.
_SDIST_FILES = (".clang-format", "CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml")
_SDIST_FOLDERS = (
    *("benchmarks", "cmake", "docs", "examples", "kernels", "notebooks"),
    *("scripts", "src", "tests", "third_party"),
)
_LEFT_BY_TOOLS = re.compile(
    r"(^|/)(\.\w+|__pycache__)/|\.so$|^src/colabfold_legacy_kernels/kernels/"
)


def wheel_faults(wheel: Path) -> Iterator[str]:
    """Yield what is wrong with a wheel's name, size and contents."""
    if not wheel.name.endswith(f"-{_TAG}.whl"):
        yield f"is not tagged {_TAG}"
    if (size := wheel.stat().st_size) > MAX_WHEEL_BYTES:
        yield f"has {size:,} bytes, over the limit of {MAX_WHEEL_BYTES:,}"

    name, version = wheel.name.split("-")[:2]
    metadata = f"{name}-{version}.dist-info/"
    sources = {path.removeprefix("src/") for path in _files_under("src")}
    with zipfile.ZipFile(wheel) as archive:
        code = {path for path in archive.namelist() if not path.startswith(metadata)}
        yield from _differences(code, {*sources, *_BUILT_FILES, *_TYPE_MARKERS})
        yield from _licence_faults(zipfile.Path(archive, f"{metadata}licenses/"))
        record = zipfile.Path(archive, "legacy_kernels/version.txt")
        if record.exists() and (reported := record.read_text().strip()) != version:
            yield f"reports its version as {reported}"


def platform_faults(wheel: Path) -> Iterator[str]:
    """Yield auditwheel's objections to the wheel's platform tag."""
    command = [sys.executable, "-m", "auditwheel", "show", "--json", str(wheel)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        yield f"is refused by auditwheel: {(result.stderr or result.stdout).strip()}"
        return
    tag = json.loads(result.stdout)["overall_tag"]
    oldest = re.fullmatch(r"manylinux_([0-9]+)_([0-9]+)_x86_64", tag)
    if not oldest or (int(oldest[1]), int(oldest[2])) > _GLIBC:
        yield f"is only fit for {tag}, says auditwheel"


def variant_faults(wheel: Path, first: Path) -> Iterator[str]:
    """Yield how a wheel differs from another of its release, which only the version may."""
    if differing := {path for path, _ in _checksums(wheel) ^ _checksums(first)}:
        yield f"differs from {first.name} in {', '.join(sorted(differing))}"


def sdist_faults(sdist: Path) -> Iterator[str]:
    """Yield what an sdist lacks of the source tree, and what it has besides."""
    with tarfile.open(sdist) as archive:
        found = {member.name.partition("/")[2] for member in archive if member.isfile()}
    expected = {path for folder in _SDIST_FOLDERS for path in _files_under(folder)}
    yield from _differences(found - {".gitignore"}, {*expected, *_SDIST_FILES, "PKG-INFO"})


def _licence_faults(licences: zipfile.Path) -> Iterator[str]:
    notice = licences / _NOTICE
    cited = re.findall(r"`(licenses/[^`]+)`", notice.read_text("utf-8")) if notice.exists() else []
    for path in sorted({"LICENSE", _NOTICE, *(f"third_party/{path}" for path in cited)}):
        if not (licences / path).exists():
            yield f"lacks the licence file {path}"


def _files_under(folder: str) -> set[str]:
    files = (str(path.relative_to(_ROOT)) for path in (_ROOT / folder).rglob("*") if path.is_file())
    return {path for path in files if not _LEFT_BY_TOOLS.search(path)}


def _differences(found: set[str], expected: set[str]) -> Iterator[str]:
    if missing := expected - found:
        yield f"lacks {', '.join(sorted(missing))}"
    if extra := found - expected:
        yield f"should not hold {', '.join(sorted(extra))}"


def _checksums(wheel: Path) -> set[tuple[str, int]]:
    versioned = re.compile(r"\.dist-info/|^legacy_kernels/version\.txt$")
    with zipfile.ZipFile(wheel) as archive:
        members = archive.infolist()
    return {(each.filename, each.CRC) for each in members if not versioned.search(each.filename)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="built from this source tree")
    files: list[Path] = parser.parse_args().files
    for file in files:
        if not file.is_file() or not re.fullmatch(r".+-.+\.(whl|tar\.gz)", file.name):
            parser.error(f"{file} is neither a wheel nor an sdist")

    wheels = [file for file in files if file.suffix == ".whl"]
    errors = []
    for file in files:
        if file in wheels:
            faults = [*wheel_faults(file), *platform_faults(file), *variant_faults(file, wheels[0])]
        else:
            faults = [*sdist_faults(file)]
        errors += [f"error: {file.name} {fault}." for fault in faults]
        if not faults:
            print(f"{file.name}: {file.stat().st_size / 1e6:.1f} MB, no faults")
    if errors:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()
