"""ColabDesign's own design step, with seeded weights in place of AlphaFold's."""

import copy
import warnings
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from colabdesign import mk_afdesign_model
from colabdesign.af.alphafold.model import data

from legacy_kernels.alphafold import draws, hook


def model(length: int, blocks: int | None = None, copies: int = 1, **options: Any) -> Any:
    """Return a model that is ready to hallucinate so many copies of a chain of this length."""
    warnings.filterwarnings("ignore", module="colabdesign")
    with mock.patch.object(data, "get_model_haiku_params", lambda **_: {}):
        design = mk_afdesign_model("hallucination", **options)
    design._cfg = copy.deepcopy(design._cfg)  # All multimers would share one.
    settings = design._cfg.model
    # Undefined torsion angles are otherwise rounding noise, on which no two programs agree.
    settings.global_config.zero_init = False
    if blocks is not None:
        trunk = settings.embeddings_and_evoformer
        trunk.update(evoformer_num_block=blocks, extra_msa_stack_num_block=blocks)
        trunk.template.template_pair_stack.num_block = blocks
        settings.heads.structure_module.num_layer = blocks
    design._update_template = lambda inputs, key: None  # It reads a target's structure.
    design.prep_inputs(length, copies=copies, seed=0)
    length *= copies
    shapes = {"msa_first_row": (256,), "pair": (length, 128), "pos": (37, 3)}
    recycled = {f"prev_{x}": np.zeros((length, *shape), np.float32) for x, shape in shapes.items()}
    design._inputs.update(prev=recycled, opt=design.opt)
    return design


def arguments(design: Any, weights: Any) -> tuple[Any, ...]:
    """Return those of the step, which is `design._model["grad_fn"]`."""
    return design._params, weights, design._inputs, jax.random.PRNGKey(0)


def weight_shapes(design: Any) -> Any:
    runner, found = design._model["runner"], []

    def initialise(_: Any, key: Any, inputs: Any) -> None:
        found.append(jax.eval_shape(runner.init, key, jax.tree.map(jnp.asarray, inputs)))
        raise InterruptedError

    with hook.suspended(), mock.patch.object(runner, "apply", initialise):
        try:
            jax.eval_shape(design._model["grad_fn"], *arguments(design, {}))
        except InterruptedError:
            return found[0]


def weights(design: Any) -> Any:
    return draws.parameters(weight_shapes(design))
