"""Which implementation an op takes, on a CPU and on stand-ins for cards."""

import dataclasses
import logging

import jax
import numpy as np
import pytest

from legacy_kernels import emulator, ops, registration, registry
from legacy_kernels.check.backend import Backend
from legacy_kernels.ops import dispatch
from ops_subjects import EACH_SUBJECT
from ops_testing import calling

X, WEIGHTS = np.ones((3, 8), np.float16), np.ones((8, 2, 8), np.float16)


@dataclasses.dataclass(frozen=True)
class Card:
    device_kind: str
    compute_capability: str
    platform: str = "gpu"


P100, V100, T4, A100 = (
    Card(*each) for each in (("P100", "6.0"), ("V100", "7.0"), ("T4", "7.5"), ("A100", "8.0"))
)


@pytest.fixture
def install(monkeypatch):
    """Makes the given cards the default devices. Returns the FFI targets that get registered."""

    def install_cards(*cards, built=(70, 75)):
        registered = []
        monkeypatch.setattr(dispatch, "_devices", lambda _: list(cards))
        monkeypatch.setattr(registration, "cuda_devices", lambda: list(cards))
        monkeypatch.setattr(registry, "supported_capabilities", lambda: built)
        monkeypatch.setattr(registration, "_load", lambda _: None)
        monkeypatch.setattr(
            registration, "_register_once", lambda name, *_: registered.append(name)
        )
        return registered

    yield install_cards
    jax.clear_caches()  # of traces that registered nothing


def explain(implementation=None):
    return ops.explain(ops.gated_projection, X, WEIGHTS, implementation=implementation)


@EACH_SUBJECT
def test_a_cpu_takes_plain_jax_even_with_the_emulator(subject):
    with calling(Backend(75)):
        subject.on(None)(*subject.arrays)
        choice = ops.explain(subject.on(None), *subject.arrays)
    assert choice.implementation == "xla" and "the device is a CPU" in choice.reason


@EACH_SUBJECT
def test_insisting_on_a_bare_cpu_says_why_not(subject, monkeypatch):
    monkeypatch.setattr(emulator, "_registered", None)
    arrays = jax.device_put(subject.arrays, Backend(75).device)
    with pytest.raises(NotImplementedError, match="emulator is not registered"):
        subject.on("kernel")(*arrays)


@pytest.mark.parametrize(
    ("cards", "built", "default", "insisting"),
    [
        ([V100], (70, 75), "kernel", "sm_70"),
        ([T4, T4], (70, 75), "kernel", "sm_75"),
        ([T4, V100], (70, 75), "kernel", "sm_70"),
        ([A100], (70, 75), "xla", "sm_75"),
        ([T4, A100], (70, 75), "xla", "sm_75"),
        ([T4], (70,), "xla", "sm_70"),
        ([A100], (70, 75, 80), "kernel", "sm_80"),
    ],
)
def test_the_default_needs_a_library_built_for_the_card(install, cards, built, default, insisting):
    install(*cards, built=built)
    assert explain().implementation == default
    assert ("no library was built for" in explain().reason) == (default == "xla")
    assert insisting in explain("kernel").reason
    assert explain("xla") == ops.Choice("gated_projection", "xla", "it was asked for")


@pytest.mark.parametrize(("depth", "default"), [(760, "kernel"), (768, "xla")])
def test_deep_gated_projections_are_left_to_cublas(install, depth, default):
    install(T4)
    arrays = np.ones((3, depth), np.float16), np.ones((depth, 2, 8), np.float16)
    assert ops.explain(ops.gated_projection, *arrays).implementation == default
    insisted = ops.explain(ops.gated_projection, *arrays, implementation="kernel")
    assert insisted.implementation == "kernel"


def test_a_card_that_no_library_runs_on(install):
    install(P100)
    assert explain().implementation == "xla"
    with pytest.raises(NotImplementedError, match="no library runs on P100"):
        explain("kernel")


def test_another_makers_accelerator(install, monkeypatch):
    install(Card("MI250", "gfx90a"))
    monkeypatch.setattr(registration, "cuda_devices", list)
    assert str(explain()) == "gated_projection uses 'xla': MI250 is not an NVIDIA GPU"


@EACH_SUBJECT
def test_a_card_is_called_by_names_that_colabfold_does_not_use(install, subject):
    registered = install(T4)
    traced = jax.jit(subject.on(None)).trace(*subject.arrays)
    target = registry.generation_symbol(subject.handler, 75) + "_sm75"
    assert f"@{target}(" in traced.lower(lowering_platforms=("cuda",)).as_text()
    assert target in registered
    assert not set(registered) & set(registry.symbols(75))


def test_explain_takes_shapes_and_runs_nothing():
    x = jax.ShapeDtypeStruct((2**20, 2**10, 8), np.float16)
    with calling(Backend(70)):
        choice = ops.explain(ops.gated_projection, x, WEIGHTS, implementation="kernel")
    assert str(choice) == "gated_projection uses 'kernel': the emulator is registered as sm_70"
    with pytest.raises(ValueError, match="expected one op"):
        ops.explain(jax.nn.relu, x)


def test_choices_are_logged(caplog):
    with caplog.at_level(logging.INFO, "legacy_kernels.ops"):
        ops.gated_projection(np.float32(X), WEIGHTS)
    assert "gated_projection uses 'xla': x is float32" in caplog.text


@EACH_SUBJECT
def test_an_unknown_implementation(subject):
    with pytest.raises(ValueError, match="implementation is 'cudnn', expected None"):
        subject.on("cudnn")(*subject.arrays)
