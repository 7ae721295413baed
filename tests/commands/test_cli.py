"""Whatever stops a command, the user gets one line and no traceback."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import legacy_kernels
from legacy_kernels import cli
from legacy_kernels.commands.check import run

PLAN = [sys.executable, "-m", "legacy_kernels", "plan", "--gpu", "t4", "--length", "900"]


def test_ctrl_c(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(run, "run_checks", interrupt)
    assert cli.main(["check", "--emulator"]) == 130
    assert capsys.readouterr().err == "legacy-kernels: interrupted\n"


def test_a_full_disk():
    with open("/dev/full", "w") as full:
        finished = subprocess.run(PLAN, stdout=full, stderr=subprocess.PIPE, text=True)
    (line,) = finished.stderr.splitlines()
    assert finished.returncode == 2 and "No space left on device" in line


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ffi/op.py", None),
        ("ffi/op.py", "def define("),
        ("ffi/definitions/rope.py", None),
        ("ffi/call.py", ""),
        ("registry.py", None),
        ("version.py", "def ("),
    ],
)
def test_a_damaged_installation(tmp_path, name, content):
    package = tmp_path / "legacy_kernels"
    unneeded = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(Path(legacy_kernels.__file__).parent, package, ignore=unneeded)
    (package / name).unlink() if content is None else (package / name).write_text(content)
    finished = subprocess.run(PLAN, capture_output=True, text=True, cwd=tmp_path)
    (line,) = finished.stderr.splitlines()
    assert finished.returncode == 2 and "the installation is damaged" in line
