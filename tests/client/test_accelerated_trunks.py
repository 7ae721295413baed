"""The fused stacks against the client's float32 path, on inputs that are hard for float16."""

import dataclasses

import jax
import numpy as np
import pytest

from client.accelerated import MONOMER, MULTIMER, Trunk
from legacy_kernels.alphafold.draws import Live
from legacy_kernels.check.backend import Backend
from legacy_kernels.hardware.capability import generation

LIMIT = 4e-3
EACH_MODEL = pytest.mark.parametrize("case", [MONOMER, MULTIMER], ids=["monomer", "multimer"])
# Compiling is slow, so what does not depend on the card has one model for each.
MODEL_FOR = {70: MONOMER, 75: MULTIMER}
STACKS = ("evoformer", "template.template_pair_stack")
UNFUSED = {
    f"embeddings_and_evoformer.{stack}.triangle_multiplication_{way}.fuse_projection_weights": False
    for stack in STACKS
    for way in ("outgoing", "incoming")
}

pytestmark = [
    # Both come from the multimer's own MSA sampling.
    pytest.mark.filterwarnings("ignore:jax.nn.one_hot input should be integer-typed"),
    pytest.mark.filterwarnings("ignore:Explicitly requested dtype.*int64"),
]


@EACH_MODEL
def test_at_the_magnitudes_of_trained_weights(backend, case):
    """ColabFold's recorded outputs for two peptides reach those that are asserted here."""
    trunk = Trunk(case, backend)
    with_outliers = lambda x: np.where(np.arange(x.shape[-1]) % 61, 20, 250)  # noqa: E731
    updates = ("output_w", "output_b", "transition2/weights", "output_projection/weights")
    trunk.scale(with_outliers, "left_single/weights", "preprocess_msa/weights", *updates)
    assert trunk.run() <= LIMIT
    live, pair = case.live.residues, trunk.expected["pair"]
    assert np.sqrt(np.mean(pair[:live, :live] ** 2)) >= 50
    assert np.abs(pair[:live, :live]).max() >= 712
    assert np.abs(trunk.expected["msa_first_row"][:live]).max() >= 330
    assert np.abs(pair[live:]).max() >= 11_392


@EACH_MODEL
@pytest.mark.parametrize(
    ("left", "right"), [(1e6, 1e6), (100, 100), (0.03, 0.03), (1e-6, 1e-6), (1e6, 1e-6)]
)
def test_operands_of_the_triangle_and_outer_products_at_any_scale(backend, case, left, right):
    trunk = Trunk(case, backend)
    halves = lambda x: np.repeat([left, right], x.shape[-1] // 2)  # noqa: E731
    trunk.scale(halves, "/projection/weights", "/projection/bias")
    trunk.scale(left, "left_projection/weights", "left_projection/bias")
    trunk.scale(right, "right_projection/weights", "right_projection/bias")
    trunk.scale(1 / (left * right), "outer_product_mean/output_w")
    assert trunk.run() <= LIMIT


@EACH_MODEL
def test_operands_that_reach_their_bounds(backend, case):
    """Biases that dwarf the weights make every term of both sums as large as it can be."""
    trunk = Trunk(case, backend)
    largest = lambda x: 1e5 / x  # noqa: E731
    trunk.scale(largest, "left_projection/bias", "right_projection/bias")
    trunk.scale(lambda x: 1e-13 * np.sign(x), "outer_product_mean/output_w")
    trunk.scale(1e6, "/projection/bias")
    assert trunk.run() <= LIMIT


def test_large_projections_behind_nearly_closed_gates(backend):
    trunk = Trunk(MODEL_FOR[generation(backend.cc)], backend)
    trunk.scale(10, "/projection/weights", "/projection/bias")
    trunk.scale(lambda x: -8 / x, "/gate/bias")
    assert trunk.run() <= LIMIT


def test_dropout_and_unfused_weights(backend):
    trunk = Trunk(
        MODEL_FOR[generation(backend.cc)].having(UNFUSED | {"global_config.eval_dropout": True}),
        backend,
    )
    assert any("left_gate" in module for module in trunk.parameters)
    assert trunk.run() <= LIMIT
    other_masks = trunk.trial.in_float32(trunk.parameters, jax.random.PRNGKey(1), trunk.features)
    assert trunk.error(other_masks) > 10 * LIMIT


def test_one_sequence_without_templates(backend):
    job = dataclasses.replace(MONOMER.job, msa_depth=1, extra_msa_depth=1, templates=False)
    case = dataclasses.replace(MONOMER, job=job, live=Live(13, 1, 0))
    assert Trunk(case, backend).run() <= LIMIT


def test_dead_rows_are_skipped_wherever_they_lie(emulated):
    trunk = Trunk(MONOMER, emulated)

    def products(live_rows):
        trunk.features["msa_mask"][0] = trunk.features["seq_mask"]
        trunk.features["msa_mask"][0, np.setdiff1d(np.arange(40), live_rows)] = 0
        assert trunk.run() <= LIMIT
        return trunk.counters.mma_m8n8k4 + trunk.counters.mma_m16n8k8

    # Two rows of templates come after these.
    full, leading, scattered = map(products, (range(40), range(5), [0, 9, 17, 30, 39]))
    assert scattered == leading < 2 / 3 * full


@EACH_MODEL
def test_identical_templates_are_embedded_once(emulated, case):
    trunk = Trunk(case, emulated)

    def embedded(slots):
        for name, array in trunk.trial.arguments[2].items():
            if name.startswith("template"):
                trunk.features[name] = array.take(slots, axis=int(case is MONOMER))
        assert trunk.run() <= LIMIT
        return trunk.calls("trimul_update") // 2 - 2

    assert [embedded(slots) for slots in ([0, 1, 0, 0], [1, 1, 1, 1])] == [2, 1]
    # The monomer has a mask for the blank ones, and the multimer embeds them.
    assert embedded([3, 3, 3, 3]) == (case is MULTIMER)


def test_the_newer_client(newer_client):
    card = newer_client.card
    assert (
        newer_client.call(_error_on, MODEL_FOR[generation(card.cc)], card.cc, card.emulated)
        <= LIMIT
    )


def _error_on(case, cc, emulated):
    return Trunk(case, Backend(cc, None if emulated else jax.devices()[0])).run()
