"""Each module that calls a kernel, alone: no residual stream dilutes its error."""

import dataclasses
import functools

import numpy as np
import pytest
from alphafold.model import modules, utils

from client import features
from client.model import Network
from legacy_kernels.alphafold.draws import generator
from legacy_kernels.ffi import accuracy

SIZES = features.Sizes()
RESIDUES = SIZES.residues
MASKS = {
    "msa": features.padding_mask(SIZES, SIZES.sequences, SIZES.live_sequences),
    "pair": features.padding_mask(SIZES, RESIDUES, SIZES.live_residues),
}


@dataclasses.dataclass(frozen=True)
class Layer:
    """A module, the path of its config, and the representation that it updates."""

    module: type
    config_path: str
    representation: str
    width: int
    head_dim: int | None = None  # in place of the config's

    def __call__(self, config, global_config, inputs):
        config = functools.reduce(getattr, self.config_path.split("."), config)
        if self.head_dim:
            config.key_dim = config.value_dim = self.head_dim * config.num_head
        dtype = utils.half_dtype(global_config)
        with utils.half_context():
            return self.module(config, global_config)(*(array.astype(dtype) for array in inputs))

    def inputs(self):
        random = generator(self.config_path, self.width)
        mask = MASKS[self.representation]
        inputs = [random.standard_normal((*mask.shape, self.width), np.float32), mask]
        if self.module is modules.MSARowAttentionWithPairBias:
            inputs.append(random.standard_normal((RESIDUES, RESIDUES, 128), np.float32))
        return inputs


def _pair_layer(module, name):
    return Layer(module, f"evoformer.{name}", "pair", 128)


def _template_layer(module, name):
    return Layer(module, f"template.template_pair_stack.{name}", "pair", 64)


MSA_ROW = Layer(
    modules.MSARowAttentionWithPairBias, "evoformer.msa_row_attention_with_pair_bias", "msa", 256
)
ROW_CALLS = {"attention": 1, "layer_norm": 2}
ATTENTION_CALLS = {"attention": 1, "layer_norm": 1}
# The norm after the triangle product has float32 input, so it stays in XLA.
MULTIPLICATION_CALLS = {"gated_dual_proj": 2, "layer_norm": 1}

LAYERS = {
    "msa-row-attention": (MSA_ROW, ROW_CALLS),
    "extra-msa-row-attention": (dataclasses.replace(MSA_ROW, width=64), ROW_CALLS),
    "msa-column-attention": (
        Layer(modules.MSAColumnAttention, "evoformer.msa_column_attention", "msa", 256),
        ATTENTION_CALLS,
    ),
    "triangle-attention-starting": (
        _pair_layer(modules.TriangleAttention, "triangle_attention_starting_node"),
        ATTENTION_CALLS,
    ),
    "triangle-attention-ending": (
        _pair_layer(modules.TriangleAttention, "triangle_attention_ending_node"),
        ATTENTION_CALLS,
    ),
    "template-triangle-attention": (
        _template_layer(modules.TriangleAttention, "triangle_attention_ending_node"),
        ATTENTION_CALLS,
    ),
    "triangle-multiplication-outgoing": (
        _pair_layer(modules.TriangleMultiplication, "triangle_multiplication_outgoing"),
        MULTIPLICATION_CALLS,
    ),
    "triangle-multiplication-incoming": (
        _pair_layer(modules.TriangleMultiplication, "triangle_multiplication_incoming"),
        MULTIPLICATION_CALLS,
    ),
    "template-triangle-multiplication": (
        _template_layer(modules.TriangleMultiplication, "triangle_multiplication_outgoing"),
        MULTIPLICATION_CALLS,
    ),
    "transition": (
        _pair_layer(modules.Transition, "pair_transition"),
        {"layer_norm": 1, "tensor_cores": False},
    ),
}


@pytest.mark.parametrize(("layer", "calls"), LAYERS.values(), ids=LAYERS)
def test_module_agrees_with_float32(client, layer, calls):
    _run_and_compare(client, layer).assert_called(**calls)


def test_head_dim_24_is_padded_on_volta_and_left_to_xla_on_turing(client):
    run = _run_and_compare(client, dataclasses.replace(MSA_ROW, head_dim=24))
    if client.card.cc < 75:
        run.assert_called(**ROW_CALLS)
    else:
        run.assert_called(layer_norm=2, tensor_cores=False)


def test_a_card_with_no_library_falls_back_to_xla(client):
    parameters, inputs, expected = _problem(MSA_ROW)
    run = client.run(_on_pascal, parameters, inputs)
    run.assert_called(tensor_cores=False)
    _assert_close(run.result, expected, MSA_ROW)


def _on_pascal(parameters, inputs, *, cc):
    return Network(MSA_ROW)(parameters, inputs, cc=61)


@functools.cache
def _problem(layer):
    network, inputs = Network(layer), layer.inputs()
    parameters = network.seeded_parameters(inputs)
    return parameters, inputs, network.in_float32(parameters, inputs)


def _run_and_compare(client, layer):
    parameters, inputs, expected = _problem(layer)
    run = client.run(Network(layer), parameters, inputs)
    _assert_close(run.result, expected, layer)
    return run


def _assert_close(result, expected, layer):
    # The model masks padding by multiplying, so it must be finite but may be anything.
    assert np.isfinite(result).all()
    live = MASKS[layer.representation] > 0
    error = accuracy.measure([result[live]], [np.float64(expected[live])]).error
    assert error <= accuracy.RELATIVE_L2_LIMIT
