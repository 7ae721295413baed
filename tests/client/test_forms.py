"""Whole passes in strips and across emulated cards, against the client's float32 path."""

import dataclasses
import functools
import types

import jax
import numpy as np
import pytest

import legacy_kernels
from client import two_processes
from client.accelerated import MONOMER, MULTIMER
from kernel_testing import run_in_two_processes
from legacy_kernels import emulator, ffi, registry
from legacy_kernels.alphafold import draws, hook, seeded
from legacy_kernels.alphafold.layout import Layout, mesh_of
from legacy_kernels.ffi import accuracy
from legacy_kernels.hardware import devices
from legacy_kernels.hardware.gpus import GIB
from mock_driver import T4, install_driver

LIMIT = 4e-3
DROPOUT = {"global_config.eval_dropout": True}

pytestmark = [
    pytest.mark.usefixtures("on_the_cpu"),
    pytest.mark.filterwarnings("ignore:jax.nn.one_hot input should be integer-typed"),
    pytest.mark.filterwarnings("ignore:Explicitly requested dtype.*int64"),
]


def model_of(case):
    whole = case.settings()
    whole.model.global_config.zero_init = False
    whole.model.heads.distogram.weight = 1.0
    return seeded.runner(whole)


@functools.cache
def in_float32(case):
    weights = draws.parameters(seeded.parameter_shapes(model_of(case), case.job))
    arguments = weights, draws.KEY, draws.features(case.job, case.live)
    return arguments, read(model_of(case).apply(*arguments), case)


def read(result, case):
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(result))
    live = slice(case.live.residues)
    return {
        "pair": result["prev"]["prev_pair"][live, live],
        "single": result["prev"]["prev_msa_first_row"][live],
        "distogram": result["distogram"]["logits"][live, live],
        "aligned error": result["aligned_confidence_probs"][live, live],
        "pLDDT": result["predicted_lddt"]["logits"][live],
        "atoms": result["structure_module"]["final_atom_positions"][live],
    }


@pytest.mark.parametrize(
    ("case", "cc", "strips", "cards"),
    [
        (MONOMER, 75, 1, 1),
        (MONOMER, 70, 16, 1),
        (MONOMER, 75, 1, 4),
        (MONOMER.having(DROPOUT), 75, 4, 3),
        (MULTIMER, 75, 2, 1),
        (MULTIMER, 70, 8, 2),
    ],
    ids=lambda x: x.job.model if dataclasses.is_dataclass(x) else None,
)
def test_every_form_gives_the_clients_result(case, cc, strips, cards):
    arguments, expected = in_float32(case)
    emulator.register(cc)
    layout = Layout(ffi.Target(cc, emulated=True), strips, mesh_of(jax.devices("cpu")[:cards]))
    with legacy_kernels.accelerate(), hook.laid_out(layout), emulator.counting() as counted:
        found = read(jax.device_get(model_of(case).apply(*arguments)), case)
    # In each strip on each card: two triangle attentions a block, and those over the MSAs. The
    # multimer never reads its extra MSA after one block's attention.
    blocks = counted.calls[registry.generation_symbol("trimul_update", cc)] // (2 * cards)
    attention = counted.calls[registry.generation_symbol("attention_packed_trim", cc)]
    assert blocks > 2
    assert attention == strips * cards * (2 * blocks + 2 + (case.job.model == "monomer"))
    errors = {
        name: accuracy.measure([found[name]], [np.float64(array)]).error
        for name, array in expected.items()
    }
    assert max(errors.values()) <= LIMIT, errors


def test_two_processes_share_the_trunk():
    outputs = run_in_two_processes(two_processes.__file__)
    assert [float(text.split()[-1]) <= LIMIT for text in outputs] == [True, True]


@pytest.mark.parametrize(("memory", "fewest", "most"), [(None, 1, 1), (100, 1, 1), (14, 2, 8)])
def test_memory_decides_the_strips(memory, fewest, most):
    emulator.register(75)
    job = dataclasses.replace(MONOMER.job, length=2304, msa_depth=512, templates=False)
    arguments = seeded.weight_shapes(job, 1), draws.KEY, draws.feature_shapes(job)
    with legacy_kernels.accelerate(memory=memory):
        text = str(seeded.runner(seeded.settings(job, blocks=1)).apply.trace(*arguments).jaxpr)
    (strips,) = (n for n in (1, 2, 4, 8, 16) if f"f16[{2304 // n},2304,3,4,32]" in text)
    assert fewest <= strips <= most


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"memory": 0}, "memory is 0, expected more than 0"),
        ({"memory": "12"}, "memory is '12'"),
        ({"devices": 2}, "devices is 2, expected a list"),
        ({"devices": jax.devices("cpu")[1:2]}, "expected several"),
        ({"devices": []}, "expected a list"),
        ({"devices": jax.devices("cpu")[:1] * 2}, "expected each card once"),
    ],
)
def test_senseless_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        legacy_kernels.accelerate(**arguments)


class Card(types.SimpleNamespace):
    __hash__ = object.__hash__


def test_unlike_cards_are_refused(monkeypatch):
    monkeypatch.setattr(jax, "Device", Card)
    with pytest.raises(ValueError, match="cards are Tesla T4 and Tesla V100, expected all of one"):
        devices.like_cards([Card(device_kind="Tesla V100"), Card(device_kind="Tesla T4")])


@pytest.mark.parametrize(
    ("pool", "usable"),
    [(11 * GIB, 11.5 * GIB), (60 * GIB, (15095 - 1000 + 512 + 100) << 20)],
    ids=["JAX's own pool", "unified memory"],
)
def test_what_a_card_offers(monkeypatch, pool, usable):
    install_driver(monkeypatch, T4)
    stats = {"bytes_limit": pool, "peak_bytes_in_use": 100 << 20}
    card = Card(platform="gpu", local_hardware_id=0, memory_stats=lambda: stats)
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    assert devices.usable_bytes([card]) == usable
