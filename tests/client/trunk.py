"""The model's own EmbeddingsAndEvoformer at its real widths, with few blocks."""

import dataclasses
import functools

import numpy as np
from alphafold.model import modules, modules_multimer, utils

from client import features
from client.model import MULTIMER, Network
from legacy_kernels.ffi import accuracy

RELATIVE_L2_LIMIT = 3e-3

TEMPLATE_BLOCKS = 1
POINTWISE_PAIRS_PER_CALL = 128


@dataclasses.dataclass(frozen=True)
class Setup:
    """A trunk of MONOMER or MULTIMER, and the body of its `Network`."""

    preset: str
    sizes: features.Sizes = dataclasses.field(default_factory=features.Sizes)
    evoformer_blocks: int = 2
    # The multimer reads the extra MSA at the start of a block, so only a second sees its attention.
    extra_msa_blocks: int = 2
    use_templates: bool = True
    length_buckets: bool = False  # the newer client's setting

    def __call__(self, config, global_config, inputs):
        config.evoformer_num_block = self.evoformer_blocks
        config.extra_msa_stack_num_block = self.extra_msa_blocks
        config.template.enabled = self.use_templates
        config.template.template_pair_stack.num_block = TEMPLATE_BLOCKS
        if self.length_buckets:
            global_config.length_buckets = True
        if global_config.multimer_mode:
            config.num_msa = self.sizes.sequences
        # The model recycles its representations in float16, which sends their norms to the kernel.
        recycled = {
            name: inputs[name].astype(utils.half_dtype(global_config))
            for name in ("prev_msa_first_row", "prev_pair")
        }
        family = modules_multimer if global_config.multimer_mode else modules
        return family.EmbeddingsAndEvoformer(config, global_config)(
            inputs | recycled, is_training=False
        )


@dataclasses.dataclass
class Trunk:
    """A network with its parameters, its inputs and the float32 path's answer."""

    network: Network
    parameters: dict
    inputs: dict
    live_sequences: int
    live_residues: int
    expected: dict

    def errors(self, outputs):
        """Return each output's relative L2 error, away from the padding."""
        residues = slice(self.live_residues)
        live = {
            "msa": (slice(self.live_sequences), residues),
            "pair": (residues, residues),
            "single": residues,
        }
        return {
            name: accuracy.measure(
                [outputs[name][where]], [np.float64(self.expected[name][where])]
            ).error
            for name, where in live.items()
        }


@functools.cache
def load(setup):
    """Return a trunk of this process's client. Every card is held to the same answer."""
    sizes = setup.sizes
    network, inputs = Network(setup, setup.preset), _inputs(setup)
    parameters = _parameters(setup.preset, setup.evoformer_blocks, setup.extra_msa_blocks)
    expected = network.in_float32(parameters, inputs)
    live_sequences = sizes.sequences if setup.preset == MULTIMER else sizes.live_sequences
    return Trunk(network, parameters, inputs, live_sequences, sizes.live_residues, expected)


@functools.cache
def _parameters(preset, evoformer_blocks, extra_msa_blocks):
    """Finding their shapes takes seconds, and no other setting changes those."""
    setup = Setup(preset, evoformer_blocks=evoformer_blocks, extra_msa_blocks=extra_msa_blocks)
    return Network(setup, preset).seeded_parameters(_inputs(setup))


def _inputs(setup):
    return (features.multimer if setup.preset == MULTIMER else features.monomer)(setup.sizes)
