"""ColabDesign's design step under `accelerate()`, against its float32 and bfloat16 paths."""

import jax
import numpy as np
import pytest

import design_model
import legacy_kernels
from legacy_kernels import emulator, registry
from legacy_kernels.alphafold import draws, gradient


def error(found, expected):
    return np.linalg.norm(np.float64(found) - expected) / np.linalg.norm(np.float64(expected))


class Step:
    def __init__(self, **options):
        self.single, self.stock = (
            design_model.model(blocks=2, use_bfloat16=half, **options) for half in (False, True)
        )
        self.weights = design_model.weights(self.single)
        if options.get("use_templates"):
            inputs = self.single._inputs
            atoms = draws.chain_of_atoms(len(inputs["aatype"]), draws.generator("template"))[None]
            inputs.update(template_all_atom_positions=atoms, template_pseudo_beta=atoms[:, :, 3])
            for name in ("template_mask", "template_all_atom_mask", "template_pseudo_beta_mask"):
                inputs[name] = np.ones_like(inputs[name])

    def gradient(self, design, scale=1.0, dropout=True):
        sequence, weights, inputs, key = design_model.arguments(self.single, self.weights)
        terms = dict.fromkeys(inputs["opt"]["weights"], 0.0)
        terms.update(con=scale, pae=scale, plddt=scale)
        inputs = inputs | {"opt": inputs["opt"] | {"weights": terms, "dropout": dropout}}
        return (
            np.float64(design._model["grad_fn"](sequence, weights, inputs, key)[1]["seq"]) / scale
        )


@pytest.mark.parametrize(
    ("cc", "options", "kept_bytes"),
    [
        (75, {"length": 21, "use_templates": True}, gradient.MOST_KEPT_BYTES),
        (70, {"length": 10, "copies": 2, "use_multimer": True, "use_templates": True}, 0),
    ],
    ids=["monomer", "multimer"],
)
def test_the_gradient_is_no_further_from_float32s_than_stock(monkeypatch, cc, options, kept_bytes):
    monkeypatch.setattr(gradient, "MOST_KEPT_BYTES", kept_bytes)
    step = Step(**options)
    expected, stock = (
        {on: step.gradient(design, dropout=on) for on in (True, False)}
        for design in (step.single, step.stock)
    )
    assert error(expected[True], expected[False]) > 0.1
    emulator.register(cc)
    with legacy_kernels.accelerate(), emulator.counting() as counted:
        for scale, on in ((1.0, True), (1.0, False), (1e-20, True), (1e12, True)):
            ours = error(step.gradient(step.stock, scale, on), expected[on])
            print(f"{ours=:.1e} stock={error(stock[on], expected[on]):.1e}")
            assert ours <= error(stock[on], expected[on])
    for op in ("trimul_update", "dot_product_attention_bwd", "norm_bwd", "gated_unit_bwd"):
        assert counted.calls[registry.generation_symbol(op, cc)]


def test_a_gradient_for_the_weights_is_refused():
    design = design_model.model(8, blocks=1)
    sequence, weights, *rest = design_model.arguments(design, design_model.weights(design))
    emulator.register(75)
    with legacy_kernels.accelerate(), pytest.raises(NotImplementedError, match="their weights"):
        jax.eval_shape(jax.grad(lambda w: design._model["fn"](sequence, w, *rest)[0]), weights)
