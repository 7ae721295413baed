"""The estimate of device memory, against XLA's analysis and the real model's shapes."""

import dataclasses
import itertools

import jax
import pytest

import memory
from legacy_kernels import plan
from legacy_kernels.alphafold import seeded
from legacy_kernels.alphafold.arrays import bytes_of
from legacy_kernels.alphafold.job import Job
from legacy_kernels.commands.plan import device_memory
from whole_pass import program

XLA = memory.recorded()
SETTINGS = [
    {"client": client, "model": model, "templates": templates}
    for client in memory.CLIENTS
    for model, templates in memory.MODELS
]


def size_of(tree):
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def name_of(case):
    return "-".join(map(str, [*dataclasses.astuple(case.job), case.gpu, case.kernels]))


@pytest.mark.parametrize("case", list(memory.cases()), ids=name_of)
def test_the_estimate_is_within_a_fifth_of_xlas_analysis(case):
    job, xla = case.job, XLA[case]
    report = plan(case.gpu, **dataclasses.asdict(job))
    estimate = report.with_kernels if case.kernels else report.without_kernels
    assert estimate.peak_bytes == pytest.approx(sum(xla.values()), rel=0.2)
    arguments = estimate.weight_bytes + estimate.input_bytes
    assert arguments == pytest.approx(xla["arguments"], rel=0.01)
    assert bytes_of(device_memory.outputs(job)) == pytest.approx(xla["outputs"], rel=0.03)


def test_the_manual_holds_the_current_comparison():
    manual = (memory.RECORD.parents[1] / "docs" / "memory.md").read_text()
    for kernels in (True, False):
        errors = [memory.error(case, XLA[case]) for case in XLA if case.kernels == kernels]
        assert f"between {min(errors):+.1%} and {max(errors):+.1%}" in manual


def test_the_comparison_fails_when_xla_disagrees(tmp_path):
    assert memory.main([]) == 0
    record = tmp_path / "memory.jsonl"
    record.write_text(memory.RECORD.read_text().replace('"temporaries": ', '"temporaries": 9', 1))
    assert memory.main(["--record", str(record)]) == 1


def test_weights_inputs_and_outputs_are_the_real_models():
    job = Job(777, "monomer", 200, 300, False, "older")
    weights, key, features = program.arguments(job)
    assert device_memory.weight_bytes(job) == size_of(weights)
    assert bytes_of(device_memory.inputs(job)) == pytest.approx(size_of(features), rel=0.01)
    results = jax.eval_shape(seeded.runner(seeded.settings(job)).apply, weights, key, features)
    assert bytes_of(device_memory.outputs(job)) == pytest.approx(size_of(results), rel=0.01)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("way", ["with_kernels", "without_kernels"])
def test_the_longest_length_fits_and_the_next_does_not(settings, way):
    def at(length):
        return getattr(plan("rtx2080ti", length=length, **settings), way)

    longest = at(1).max_length
    assert at(longest).fits
    assert not at(longest + 1).fits
    assert at(longest + 1).max_length == longest


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("kernels", [True, False])
def test_no_length_takes_less_than_a_shorter_one(settings, kernels):
    """The longest length is found by bisection. Below 800, chunks and their padding can peak."""
    jobs = [Job(n, msa_depth=512, extra_msa_depth=1024, **settings) for n in range(800, 4000, 13)]
    totals = [device_memory.total_bytes(job, 5, kernels=kernels) for job in jobs]
    assert all(shorter <= longer for shorter, longer in itertools.pairwise(totals))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_parts_add_up(settings):
    report = plan("t4", length=1100, **settings)
    for way in (report.with_kernels, report.without_kernels):
        parts = way.weight_bytes + way.input_bytes + way.activation_bytes + way.output_bytes
        assert (way.peak_bytes, way.total_bytes) == (parts, parts + way.beside_bytes)
        assert all(layer.bytes == sum(layer.arrays.values()) for layer in way.layers)
        by_name = {f"{layer.stack}: {layer.name}": layer.bytes for layer in way.layers}
        assert by_name[way.peak_layer] == way.activation_bytes
        assert len(by_name) == 14 + 3 * settings["templates"]


def test_every_models_weights_stay_on_the_card():
    one, five = (plan("t4", length=900, models=count) for count in (1, 5))
    assert five.total_bytes - one.total_bytes == 4 * one.with_kernels.weight_bytes
    assert five.peak_bytes == one.peak_bytes
    assert five.max_length < one.max_length
