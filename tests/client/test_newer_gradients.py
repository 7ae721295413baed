"""Gradients through a padded Evoformer block of the newer client, against the float32 path's.

The forward pass trims the padding and the backward pass does not, so it reads rows past the first
64 that a projection was free to skip. On the emulator, whatever a kernel leaves unwritten is NaN.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from alphafold.model import modules, utils

from client import features
from client.model import Network
from client.process import quick_compile
from legacy_kernels.alphafold.draws import generator

GRADIENT_LIMIT = 4e-3

SIZES = features.Sizes(residues=67, live_residues=19, sequences=5, live_sequences=4)
MASKS = {
    "msa": features.padding_mask(SIZES, SIZES.sequences, SIZES.live_sequences),
    "pair": features.padding_mask(SIZES, SIZES.residues, SIZES.live_residues),
}
WIDTHS = {"msa": 256, "pair": 128}


def test_gradients_through_a_padded_block(newer_client, record_property):
    parameters, inputs, expected = newer_client.call_once(_problem)
    run = newer_client.run(_gradients, parameters, inputs)
    gradients = _by_name(run.result)
    assert [name for name, gradient in gradients.items() if not np.isfinite(gradient).all()] == []
    errors = _errors(gradients, _by_name(expected))
    record_property("gradient_error", float(max(errors.values())))
    run.assert_called(
        attention=4,
        attention_bwd=4,
        packed_trim=4,
        layer_norm=3,
        ln_gated_dual_proj=2,
        trimul_epilogue=2,
        ln_projection=3,
        output_projection=2,
        transition=2,
        opm_update=1,
    )
    assert {name: error for name, error in errors.items() if error > GRADIENT_LIMIT} == {}


def _errors(gradients, expected):
    sizes = {name: np.linalg.norm(answer) for name, answer in expected.items()}
    # This offset shifts all of a row's logits alike, so its true gradient is zero.
    norm = "block/msa_row_attention_with_pair_bias/feat_2d_norm"
    sizes[f"{norm}/offset"] = sizes[f"{norm}/scale"]
    return {name: np.linalg.norm(gradients[name] - expected[name]) / sizes[name] for name in sizes}


def _block(config, global_config, inputs):
    global_config.length_buckets = True
    dtype = utils.half_dtype(global_config)
    activations, masks = jax.tree.map(lambda array: array.astype(dtype), (inputs, MASKS))
    # Under its usual name the parameters would be drawn as those of a whole stack.
    block = modules.EvoformerIteration(
        config.evoformer, global_config, is_extra_msa=False, name="block"
    )
    with utils.half_context():
        return block(activations, jax.tree.map(jnp.asarray, masks), is_training=False)


def _gradients(parameters, inputs, *, cc):
    def loss(parameters, inputs):
        total = 0
        for name, output in Network(_block)(parameters, inputs, cc=cc).items():
            target = generator("target", name).standard_normal(output.shape, np.float32)
            total += jnp.sum(MASKS[name][..., None] * (output - target) ** 2) / 16
        return total

    return jax.grad(loss, argnums=(0, 1))(parameters, inputs)


def _problem():
    inputs = {
        name: generator(name).standard_normal((*mask.shape, WIDTHS[name]), np.float32)
        for name, mask in MASKS.items()
    }
    parameters = Network(_block).seeded_parameters(inputs)
    # Rounding switches a ReLU that is near zero, which changes its gradient by all of its size
    # whatever the kernels do. So each hidden unit is put far to one side.
    for module, leaves in parameters.items():
        if module.endswith("transition1"):
            leaves.update(weights=leaves["weights"] / 6, bias=np.sign(leaves["bias"]))
    in_float32 = jax.jit(functools.partial(_gradients, cc=None), compiler_options=quick_compile())
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return parameters, inputs, jax.device_get(in_float32(parameters, inputs))


def _by_name(gradients):
    of_parameters, of_inputs = gradients
    return of_inputs | {
        f"{module}/{name}": gradient
        for module, leaves in of_parameters.items()
        for name, gradient in leaves.items()
    }
