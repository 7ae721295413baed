"""Blocks of AlphaFold 3's Pairformer and MSA stack, set up as its trunk sets them up."""

from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from absl import flags
from alphafold3.model import model_config
from alphafold3.model.components import utils
from alphafold3.model.network import evoformer, modules

from legacy_kernels.alphafold import draws, hook

flags.FLAGS.mark_as_parsed()  # Tokamax would otherwise read the command line.


def network(dtype: Any, blocks: int, msa_blocks: int = 0, attention: str = "xla") -> Any:
    """Return a Haiku transform from `inputs` to the pair and the single representation."""
    shared = model_config.GlobalConfig(
        final_init="linear", flash_attention_implementation=attention
    )
    trunk = evoformer.Evoformer.Config()

    def forward(inputs: dict[str, Any]) -> Any:
        pair, single, msa, mask = (
            inputs[x].astype(dtype) for x in ("pair", "single", "msa", "mask")
        )
        masks = {"pair": jnp.outer(mask, mask), "msa": jnp.broadcast_to(mask, msa.shape[:2])}

        def msa_block(arrays: Any) -> Any:
            return modules.EvoformerIteration(trunk.msa_stack, shared, name="msa_stack")(
                arrays, masks
            )

        def block(arrays: Any) -> Any:
            own = modules.PairFormerIteration(trunk.pairformer, shared, True, name="pairformer")
            return own(arrays[0], masks["pair"], arrays[1], mask)

        with utils.bfloat16_context():
            if msa_blocks:
                pair = hk.layer_stack(msa_blocks)(msa_block)({"msa": msa, "pair": pair})["pair"]
            return hk.layer_stack(blocks)(block)((pair, single))

    return hk.transform(forward)


def inputs(tokens: int, live: int) -> dict[str, Any]:
    shapes = {"pair": (tokens, tokens, 128), "single": (tokens, 384), "msa": (6, tokens, 64)}
    found = {
        x: draws.generator(x).standard_normal(shape, np.float32) for x, shape in shapes.items()
    }
    return found | {"mask": np.float32(np.arange(tokens) < live)}


def weight_shapes(blocks: int, msa_blocks: int = 0) -> Any:
    with hook.suspended():
        return jax.eval_shape(
            network(jnp.float32, blocks, msa_blocks).init, draws.KEY, inputs(8, 8)
        )
