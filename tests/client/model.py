"""The client's modules as plain functions, configured as ColabFold does, with seeded parameters."""

import dataclasses
import functools
from collections.abc import Callable

import haiku as hk
import jax
import jax.numpy as jnp
from alphafold.model import common_modules, config

from client.process import quick_compile
from legacy_kernels.alphafold import draws

MONOMER = "model_1_ptm"
MULTIMER = "model_1_multimer_v3"


@dataclasses.dataclass(frozen=True)
class Network:
    """`body(evoformer_config, global_config, inputs)`, which builds and calls Haiku modules."""

    body: Callable
    preset: str = MONOMER

    def __call__(self, parameters, inputs, *, cc):
        """Apply it in float16 with the kernels for `cc`, or in float32 if that is None."""
        return self._transformed(cc).apply(parameters, jax.random.PRNGKey(0), inputs)

    def in_float32(self, parameters, inputs):
        """Return the model's own answer, without kernels."""
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            return jax.device_get(_jitted_float32(self)(parameters, inputs))

    def seeded_parameters(self, inputs):
        """Return parameters with no zeros: AlphaFold's own start with every update switched off."""
        shapes = jax.eval_shape(self._transformed(None).init, jax.random.PRNGKey(0), inputs)
        return draws.parameters(shapes)

    def _transformed(self, cc):
        model = config.model_config(self.preset).model
        # With zero_init, undefined torsion angles are rounding noise instead of a placeholder.
        model.global_config.zero_init = False
        if cc is None:
            # Chunks of four rows only save memory, and take twice as long to compile.
            model.global_config.update(bfloat16=False, use_pallas=False, subbatch_size=4096)
        else:
            model.global_config.update(
                bfloat16=True,
                half_dtype="float16",
                use_pallas=True,
                kernel_backend="cuda_legacy",
                compute_capability=cc,
            )

        def forward(inputs):
            # LayerNorm reads a global. A lone module never sets it, and the multimer does so only
            # after its first two norms, which would follow whichever model was traced before.
            common_modules.set_kernel_context(model.global_config)
            # Only shapes are ever initialised, and tracing the random initialisers is slow.
            with hk.custom_creator(
                lambda create, shape, dtype, *_: create(shape, dtype, jnp.zeros)
            ):
                return self.body(model.embeddings_and_evoformer, model.global_config, inputs)

        return hk.transform(forward)


@functools.cache
def _jitted_float32(network):
    return jax.jit(functools.partial(network, cc=None), compiler_options=quick_compile())
