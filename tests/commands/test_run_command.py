"""`legacy-kernels run`, on scripts that need no model."""

import sys

import pytest

from legacy_kernels import cli
from mock_driver import T4, install_driver

SCRIPT = """
import sys
from alphafold.model import modules
print(__name__, sys.argv[1:], hasattr(modules.EmbeddingsAndEvoformer.__call__, "unfused"))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(text, *arguments, name="script.py"):
        (tmp_path / name).write_text(text)
        return cli.main(["run", str(tmp_path / name), *arguments]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("cards", "state"),
    [
        ([T4], "on, with sm_75 kernels on the Tesla T4"),
        (["NVIDIA A100,80,40000"], "off, because it is not made for the NVIDIA A100"),
        ([], "off, because no NVIDIA card was found"),
    ],
)
def test_the_script_gets_its_arguments_and_the_card_decides(run, monkeypatch, cards, state):
    install_driver(monkeypatch, *cards)
    monkeypatch.setattr("legacy_kernels.emulator._registered", None)
    status, output, errors = run(SCRIPT, "--cc", "-h")
    assert (status, output) == (0, f"__main__ ['--cc', '-h'] {state.startswith('on')}\n")
    assert state in errors
    assert ("no model in this process used" in errors) == state.startswith("on")


def test_the_scripts_failures_are_its_own(run):
    status, _, errors = run("import absent_module")
    assert (status, "ModuleNotFoundError" in errors, "damaged" in errors) == (1, True, False)
    with pytest.raises(SystemExit, match="7"):
        run("raise SystemExit(7)")


def test_what_is_no_python_script_is_refused(run, capsys):
    status, _, errors = run("#!/bin/sh\n", name="script.sh")
    assert (status, "is not Python" in errors) == (2, True)
    assert cli.main(["run", "absent.py"]) == 2
    assert "SCRIPT is 'absent.py'" in capsys.readouterr().err
