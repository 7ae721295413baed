"""`check --model` and `bench --model`, on the emulator. Its times mean nothing."""

import dataclasses
import json

import pytest

from client.accelerated import MONOMER
from legacy_kernels import cli, emulator
from legacy_kernels.alphafold import draws, hook
from legacy_kernels.alphafold.modules import base
from legacy_kernels.check.backend import Backend
from legacy_kernels.commands.bench import model as bench
from legacy_kernels.commands.check import model as check

TINY = dataclasses.replace(MONOMER.job, length=8, msa_depth=2, extra_msa_depth=2, templates=False)


def test_check_passes_on_both_cards(capsys):
    with emulator.counting() as counted:
        assert cli.main(["check", "--model", "--emulator"]) == 0
    assert counted.mma_m8n8k4 and counted.mma_m16n8k8
    assert "All 4 cases are right" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("owner", "name", "fault", "words"),
    [
        (base.Linear, "absorb", lambda layer, norm: layer, "FAIL"),
        (hook, "accelerate", lambda cc: hook.suspended(), "does not call VoltaMmaPackedTrim"),
    ],
    ids=["wrong", "not fused"],
)
def test_check_can_fail(monkeypatch, capsys, owner, name, fault, words):
    monkeypatch.setattr(check, "CASES", [check.Case(TINY, draws.Live(), blocks=1)])
    monkeypatch.setattr(owner, name, fault)
    assert cli.main(["check", "--model", "--emulator", "--cc", "75"]) == 1
    assert words in capsys.readouterr().out


def test_bench_times_each_route(tmp_path, capsys):
    path = tmp_path / "bench.json"
    with emulator.counting() as counted:
        assert bench.run_model_benchmark(Backend(75), [TINY], path, repeats=2, blocks=1)
    # Three passes of two blocks, each with two triangle multiplications.
    assert (counted.calls["VoltaTrimulUpdate"], counted.calls["VoltaGdp"]) == (12, 24)
    passes = json.loads(path.read_text())["passes"]
    assert [each["route"] for each in passes] == ["accelerated", "flag", "default"]
    assert all(len(each["pass_seconds"]) == 2 and each["peak_bytes"] > 1e6 for each in passes)
    assert "no card (emulator)" in capsys.readouterr().out


def test_bench_goes_on_after_a_route_runs_out_of_memory(tmp_path, capsys, monkeypatch):
    def time(timed, *_):
        if timed.route == failing:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        timed.pass_seconds = [1.0]

    monkeypatch.setattr(bench, "_time", time)
    for failing in ("flag", "accelerated"):
        passed = bench.run_model_benchmark(Backend(75), [TINY], tmp_path / "b.json", repeats=2)
        assert passed == (failing == "flag")
        assert capsys.readouterr().out.count("failed") == 2


def test_bench_refuses_the_options_of_single_ops(capsys):
    assert cli.main(["bench", "--model", "--ops", "attention"]) == 2
    assert "--model times whole passes" in capsys.readouterr().err
