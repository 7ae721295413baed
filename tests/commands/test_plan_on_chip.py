"""The kernels that `plan` lists, against traced calls, the launchers and cuobjdump."""

import collections
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import record_resources
from client import traced
from cost_model.cuobjdump import read_usage
from legacy_kernels import library_path, plan, plans, registry, resources
from legacy_kernels.alphafold.job import DEFAULT_DEPTHS
from legacy_kernels.commands.plan.calls import calls_of
from toolchain import Toolchain

CARDS = {"v100-16gb": 70, "t4": 75}
EACH_JOB = pytest.mark.parametrize(
    "job", traced.JOBS, ids=lambda job: f"{job.client}-{job.model}-{job.msa_depth}"
)


def calls_of_a_full_msa(job):
    """`opm_outer` lies in a branch that only a shallow MSA takes."""
    return {call: n * (call.kernel != "opm_outer") for call, n in traced.calls_of(job).items()}


def signature(call):
    """Leave out what no launcher looks at: placeholders, scales, and the ignored tile sizes."""
    arrays = (*call.operands.values(), *call.results)
    buffers = [(each.shape, str(each.dtype)) for each in arrays if each.shape != (1,)]
    attributes = [
        (name, int(value))
        for name, value in call.attributes.items()
        if value and name not in ("eps", "scale", "block_q", "block_k")
    ]
    return call.kernel, tuple(buffers), frozenset(attributes), tuple(call.aliases.items())


@EACH_JOB
def test_the_calls_are_those_traced_from_the_real_model(job):
    ours, real = (
        {signature(call): count for call, count in each(job).items()}
        for each in (calls_of, calls_of_a_full_msa)
    )
    assert ours == real


@pytest.mark.parametrize(("card", "cc"), CARDS.items())
@EACH_JOB
def test_the_kernels_are_the_launchers_choice_for_the_traced_calls(job, card, cc):
    expected, found = collections.Counter(), collections.Counter()
    for call, count in calls_of_a_full_msa(job).items():
        for x in call.plans(cc):
            expected[call.kernel, x.function, x.tile, x.threads, x.shared_bytes] += count
    for each in plan(card, **vars(job)).kernels:
        found[each.op, each.function, each.tile, each.threads, each.shared_bytes] += each.launches
        assert each.fits
        assert each.blocks_per_sm * each.threads * each.registers <= 65536
        assert 0 <= each.blocks_per_sm * each.shared_bytes <= (96 if cc == 70 else 64) * 1024
    assert dict(found) == dict(expected)


@pytest.mark.parametrize("client", ["older", "newer"])
@pytest.mark.parametrize("card", CARDS)
def test_every_awkward_size_has_kernels_that_fit(card, client):
    for length, depth in [(1, 5), (3, 16), (16, 17), (130, 6), (5001, 5000)]:
        for model in DEFAULT_DEPTHS:
            depths = {"msa_depth": depth, "extra_msa_depth": depth - 4}
            report = plan(
                card,
                length=length,
                model=model,
                templates=True,
                client=client,
                memory=4096,
                **depths,
            )
            assert report.kernels
            assert (report.fits, report.hints) == (True, ())


def test_a_refused_call_does_not_fit(monkeypatch):
    def refuse(op, *_):
        raise ValueError(f"{op}: too many rows")

    monkeypatch.setattr(plans, "for_call", refuse)
    report = plan("t4", length=100, client="older")
    assert report.with_kernels.fits
    assert not report.fits
    assert "attention: too many rows" in report.hints[0]


@pytest.mark.parametrize("cc", CARDS.values())
def test_the_installed_record_is_the_librarys(cc):
    library, tools = Path(library_path("attention", cc)), Toolchain((70, 75))
    usage = read_usage(library, cc)
    demangler = record_resources.demangler_beside(tools.readelf)
    signatures = subprocess.check_output([demangler, *usage], text=True).splitlines()
    record = json.loads(library.with_name(resources.RECORD_NAME).read_text())
    assert len(record) == len(usage)
    for function in record:
        (compiled,) = (
            figures
            for text, figures in zip(signatures, usage.values(), strict=True)
            if text.endswith(f"({function}::Params)")
        )
        found = resources.of_kernel(library.parent, function)
        assert (found.registers, found.stack_bytes) == (compiled.registers, compiled.spill_bytes)


@pytest.fixture
def copied_folder(tmp_path, monkeypatch):
    folder = tmp_path / "sm75"
    folder.mkdir()
    (folder / registry.LIBRARY_NAME).touch()
    shutil.copy(Path(registry.kernel_dir(75), resources.RECORD_NAME), folder)
    monkeypatch.setattr(registry, "_LIBRARY_ROOT", tmp_path)
    return folder


def test_a_kernel_too_large_for_an_sm_does_not_fit(copied_folder):
    path = copied_folder / resources.RECORD_NAME
    record = json.loads(path.read_text())
    for function, figures in record.items():
        figures["static_shared_bytes"] = 65537 * ("Norm" in function)
    path.write_text(json.dumps(record))
    report = plan("t4", length=100, client="older")
    assert {kernel.op for kernel in report.kernels if not kernel.fits} == {"layer_norm"}
    assert not report.fits


@pytest.mark.parametrize(
    "fault", ["no library", "no record", "another release", "cut short", "no launchers"]
)
def test_memory_is_still_estimated_without_the_compiled_code(copied_folder, fault, monkeypatch):
    record = copied_folder / resources.RECORD_NAME
    if fault in ("another release", "cut short"):
        record.write_text("{}" if fault == "another release" else record.read_text()[:99])
    elif fault == "no launchers":
        monkeypatch.delattr("legacy_kernels.plans")
        monkeypatch.setitem(sys.modules, "legacy_kernels.plans", None)
    else:
        (record if fault == "no record" else copied_folder / registry.LIBRARY_NAME).unlink()
    report = plan("t4", length=900)
    assert (report.fits, report.kernels) == (True, ())
    assert "sm_75 are not installed whole" in report.hints[0]
    assert "registers" not in report.provenance
