"""`accelerate()` itself: when it is on, what it leaves to the client, and whom it refuses."""

import dataclasses
import re

import haiku as hk
import jax
import numpy as np
import pytest
from alphafold.model import modules

import legacy_kernels
from client.accelerated import MONOMER, MULTIMER
from legacy_kernels import emulator, registration
from legacy_kernels.alphafold import draws, hook, seeded
from legacy_kernels.ffi import accuracy

JOB = dataclasses.replace(MONOMER.job, msa_depth=4, extra_msa_depth=4, templates=False)

pytestmark = [
    pytest.mark.usefixtures("on_the_cpu", "emulated_t4"),
    pytest.mark.filterwarnings("ignore:jax.nn.one_hot input should be integer-typed"),
    pytest.mark.filterwarnings("ignore:Explicitly requested dtype.*int64"),
]


@pytest.fixture
def emulated_t4():
    emulator.register(75)


def traced(function, weights=None, job=JOB):
    weights = weights or seeded.weight_shapes(job, 1)
    return function.trace(weights, draws.KEY, draws.feature_shapes(job))


def error(found, expected):
    return accuracy.measure([np.asarray(found)], [np.float64(expected)]).error


def targets(program):
    return set(re.findall(r"target_name=(\w+)", str(program.jaxpr)))


def test_a_jitted_model_follows_the_context_and_keeps_its_form():
    apply = seeded.runner(seeded.settings(JOB, blocks=1)).apply
    before = traced(apply)
    with legacy_kernels.accelerate():
        with legacy_kernels.accelerate(70):
            assert "VoltaProjTransitionWmma" in targets(traced(apply))
        during = traced(apply)
    assert "VoltaProjTransition" in targets(during)
    assert targets(before) == targets(traced(apply)) == set()
    assert during.out_info == before.out_info


def test_the_configs_own_kernels_and_precision_are_overridden():
    plain, with_flag = seeded.settings(JOB, blocks=1), seeded.settings(JOB, flag_cc=70, blocks=1)
    plain.model.global_config.bfloat16 = False
    with legacy_kernels.accelerate():
        first, second = (targets(traced(seeded.runner(each).apply)) for each in (plain, with_flag))
    assert "VoltaProjTransition" in first
    # The flag's layer norm may remain outside the trunk.
    assert first | {"VoltaLayerNorm"} == second


@pytest.mark.parametrize("job", [JOB, MULTIMER.job], ids=["monomer", "multimer"])
def test_ensembling(job):
    whole = seeded.settings(job, blocks=1)
    whole.model.global_config.update(bfloat16=False, subbatch_size=4096, zero_init=False)
    features = draws.features(job)
    if job.model == "multimer":
        whole.model.num_ensemble_eval = 2
    else:
        whole.data.eval.num_ensemble = 2
        for name in features.keys() - {"prev"}:
            other = np.flip(features[name], 1) if "msa" in name else features[name]
            features[name] = np.concatenate([features[name], other])
    arguments = draws.parameters(seeded.weight_shapes(job, 1)), draws.KEY, features
    expected = seeded.runner(whole).apply(*arguments)["prev"]
    with legacy_kernels.accelerate(), emulator.counting() as counted:
        found = seeded.runner(whole).apply(*arguments)["prev"]
    # Two blocks in each sample. XLA may embed the templates once for both.
    assert counted.calls["VoltaTrimulUpdate"] >= 2 * (2 * 2 + 4 * job.templates)
    for name in ("prev_pair", "prev_msa_first_row"):
        assert error(found[name], expected[name]) <= 4e-3


def test_with_only_cc_the_cuda_calls_are_traced(monkeypatch):
    monkeypatch.setattr(emulator, "_registered", None)
    with legacy_kernels.accelerate(70):
        program = traced(seeded.runner(seeded.settings(JOB, blocks=1)).apply)
    assert "@VoltaProjTransitionWmma_sm70(" in program.lower(lowering_platforms=("cuda",)).as_text()


def test_initialisation_and_training_are_left_to_the_client_and_logged_once(caplog):
    whole = seeded.settings(JOB, blocks=1)
    with legacy_kernels.accelerate():
        for _ in range(2):
            init = seeded.runner(whole).init.trace(draws.KEY, draws.feature_shapes(JOB))
        training = traced(seeded.runner(whole, is_training=True).apply)
    assert targets(init) == targets(training) == set()
    assert init.out_info == seeded.weight_shapes(JOB, 1)
    assert caplog.messages == [
        f"legacy_kernels.accelerate leaves {part} to the client"
        for part in ("initialisation", "training")
    ]


def test_a_stack_of_an_unknown_width_is_left_to_the_client(caplog):
    case = dataclasses.replace(MONOMER, job=JOB, live=draws.Live())
    case = case.having({"embeddings_and_evoformer.extra_msa_channel": 40})
    arguments = case.arguments()
    expected = jax.jit(seeded.trunk(case.settings()).apply)(*arguments)["pair"]
    with legacy_kernels.accelerate(), emulator.counting() as counted:
        found = jax.jit(seeded.trunk(case.settings()).apply)(*arguments)["pair"]
    (message,) = caplog.messages
    assert re.search(r"leaves a stack in evoformer/.*expected .* to the client", message)
    assert counted.calls["VoltaTrimulUpdate"] == 2  # those of the other stack
    assert error(found, expected) <= 4e-3


def test_changed_model_code_is_refused_by_name(monkeypatch):
    class Transition(hk.Module):
        def __call__(self, act, mask, is_training=True):
            return act

    own = modules.EmbeddingsAndEvoformer.__call__
    monkeypatch.setattr(modules, "Transition", Transition)
    with pytest.raises(
        RuntimeError, match=r"from alphafold-colabfold 2\.3\.20 in modules\.Transition$"
    ):
        legacy_kernels.accelerate()
    assert modules.EmbeddingsAndEvoformer.__call__ is own


@pytest.mark.parametrize(
    ("emulated_cc", "cc", "kind", "message"),
    [
        (None, None, RuntimeError, "JAX has no CUDA device"),
        (70, 75, ValueError, "cc is 75, but the emulated card is sm_70"),
        (None, 61, ValueError, "sm_61 has no tensor cores"),
        (None, "turing", ValueError, "turing"),
        (None, 72, FileNotFoundError, "capability 72"),
    ],
)
def test_nothing_to_run_on(monkeypatch, emulated_cc, cc, kind, message):
    monkeypatch.setattr(emulator, "_registered", emulated_cc)
    monkeypatch.setattr(registration, "cuda_devices", list)
    with pytest.raises(kind, match=message), hook.accelerate(cc):
        traced(seeded.runner(seeded.settings(JOB, blocks=1)).apply)
