"""The shell commands that cures are made of, for the Python that is running."""

import os
import shlex
import shutil
import site
import urllib.parse
from pathlib import Path

from legacy_kernels.commands.info.facts import Facts
from legacy_kernels.version import DEFAULT_INTERFACE, version_for

_DEFAULT_ARCHITECTURES = {70, 75}
_IN_A_CLONE = "  # in a clone of this project"


def pip(facts: Facts, *arguments: str) -> str:
    # Not a bare `pip`, which often belongs to another Python.
    python = "python" if shutil.which("python") == facts.python else facts.python
    return shlex.join([python, "-m", "pip", *arguments])


def remove(*paths: str) -> str:
    return shlex.join(["rm", "-rf", *paths])


def reinstall(facts: Facts, *, interface: str | None = None) -> str:
    """Install this package again from where it came, or else its twin of another `interface`."""
    interface = interface or _interface(facts)
    source = facts.package.source or ""
    if source.endswith(".whl"):
        for spelled in (str, urllib.parse.quote):
            source = source.replace(spelled(facts.package.version), spelled(version_for(interface)))
        if wheel := _if_still_there(source):
            return _install(facts, wheel)
    return rebuild(facts, interface=interface)


def reinstall_afresh(facts: Facts, *remains: str) -> str | None:
    """Delete `remains` and reinstall, unless there is nothing left to install from."""
    install = reinstall(facts)
    return None if install.endswith(_IN_A_CLONE) else f"{remove(*remains)} && {install}"


def rebuild(facts: Facts, *, interface: str | None = None, add: int | None = None) -> str:
    """Compile and install this package, keeping its architectures and perhaps adding one."""
    interface = interface or _interface(facts)
    architectures = {*_DEFAULT_ARCHITECTURES, *facts.architectures, *facts.lost_architectures}
    if add:
        architectures.add(add)
    settings = ""
    if architectures != _DEFAULT_ARCHITECTURES:
        settings += f"ARCHS='{' '.join(map(str, sorted(architectures)))}' "
    if interface != DEFAULT_INTERFACE:
        settings += f"LK_INTERFACE={interface} "
    source = facts.package.source
    tree = _if_still_there(source) if source and not source.endswith(".whl") else None
    # pip's cache of built wheels does not know of the settings.
    return settings + _install(facts, "--no-cache-dir", tree or ".") + ("" if tree else _IN_A_CLONE)


def _interface(facts: Facts) -> str:
    return ".".join(facts.package.version.split(".")[:2])


def _if_still_there(url: str) -> str | None:
    parts = urllib.parse.urlsplit(url)
    if parts.scheme != "file":
        return url
    path = urllib.parse.unquote(parts.path)
    return path if os.path.exists(path) else None


def _install(facts: Facts, *arguments: str) -> str:
    location = facts.package.location
    if location in map(os.path.realpath, site.getsitepackages()):
        where = []
    elif location == os.path.realpath(site.getusersitepackages()):
        where = ["--user"]
    elif Path(location).with_name("pyproject.toml").exists():
        where = []  # A checkout's src/ is no place to install into.
    else:
        where = ["--upgrade", "--target", location]
    return pip(facts, "install", "--force-reinstall", "--no-deps", *where, *arguments)
