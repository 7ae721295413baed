"""`legacy-kernels check`: what it runs, what it says, and that it can fail."""

import subprocess
import sys
import types

import numpy as np
import pytest

from legacy_kernels import cli, emulator, registration
from legacy_kernels.check.backend import Backend, choose_backends
from legacy_kernels.check.problems import CASES, Attention, LayerNorm
from legacy_kernels.commands.check import run
from legacy_kernels.ffi.accuracy import measure


def card(capability):
    return types.SimpleNamespace(compute_capability=capability, device_kind=capability, id=0)


@pytest.fixture
def two_cases(monkeypatch):
    monkeypatch.setattr(run, "CASES", (Attention(1, 1, 9, 9, 8), LayerNorm(2, 8)))


def test_without_a_gpu_every_case_goes_to_both_emulated_cards(monkeypatch, capsys):
    # tests/handlers/test_case_tables.py runs the cases themselves.
    checked = []
    monkeypatch.setattr(registration, "cuda_devices", list)
    monkeypatch.setattr(run, "_check", lambda *each: checked.append(each) or True)
    assert cli.main(["check"]) == 0
    assert checked == [(Backend(cc), case) for cc in (70, 75) for case in CASES]
    assert "sm_70 kernels on the emulator" in capsys.readouterr().out


@pytest.mark.jax_versions
@pytest.mark.parametrize("arguments", [["check", "--emulator", "--cc", "61"], ["bench"]])
def test_a_plugin_that_finds_no_driver_adds_no_traceback(arguments, tmp_path, monkeypatch):
    plugin = tmp_path / "jax_plugins" / "driverless.py"
    plugin.parent.mkdir()
    plugin.write_text("def initialize():\n    print('asked')\n    raise RuntimeError('no driver')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    command = [sys.executable, "-m", "legacy_kernels", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (2, "asked\n")
    (line,) = finished.stderr.splitlines()
    assert line.startswith(f"legacy-kernels {arguments[0]}: ")


@pytest.mark.jax_versions
@pytest.mark.usefixtures("two_cases")
def test_cc_chooses_the_family():
    with emulator.counting() as counted:
        assert cli.main(["check", "--emulator", "--cc", "7.0"]) == 0
    assert counted.calls == {"VoltaWmma": 1, "VoltaLayerNorm": 1}


@pytest.mark.jax_versions
@pytest.mark.usefixtures("two_cases")
def test_a_wrong_result_fails(monkeypatch, capsys):
    honest_run = Backend.run
    monkeypatch.setattr(Backend, "run", lambda *call: [1.01 * each for each in honest_run(*call)])
    assert cli.main(["check", "--emulator", "--cc", "75"]) == 1
    assert "2 of 2 cases FAILED" in capsys.readouterr().out


@pytest.mark.jax_versions
@pytest.mark.usefixtures("two_cases")
def test_a_handlers_error_fails_its_row_only(monkeypatch, capsys):
    monkeypatch.setattr(run, "CASES", (Attention(1, 1, 9, 9, 40), *run.CASES))
    assert cli.main(["check", "--emulator", "--cc", "75"]) == 1
    printed = capsys.readouterr().out
    assert "a head dimension D among" in printed
    assert "1 of 3 cases FAILED" in printed


@pytest.mark.parametrize("cc", ["61", "86", "volta"])
def test_senseless_cc_is_one_line(capsys, cc):
    assert cli.main(["check", "--emulator", "--cc", cc]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_gpu_is_preferred_and_runs_older_families(monkeypatch):
    v100, t4 = card("7.0"), card("7.5")
    monkeypatch.setattr(registration, "cuda_devices", lambda: [t4])
    assert choose_backends() == [Backend(75, t4)]
    assert choose_backends(70) == [Backend(70, t4)]
    assert "GPU 0" in Backend(70, t4).describe()
    monkeypatch.setattr(registration, "cuda_devices", lambda: [v100])
    with pytest.raises(ValueError, match="need a newer card"):
        choose_backends(75)


@pytest.mark.parametrize(("index", "error"), [(0, 0.05), (0, np.nan), (1, 0.01), (1, np.nan)])
def test_one_wrong_element_among_many_fails(index, error):
    expected = [np.random.default_rng(0).normal(size=100_000) for _ in range(2)]
    results = [expected[0].astype(np.float16), expected[1].astype(np.float32)]
    assert measure(results, expected).passed
    results[index][7] += error
    assert not measure(results, expected).passed
