"""The differentiable stack against the gradient of the client's own blocks in float32."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from alphafold.model import layer_stack, modules, prng

from client.accelerated import MONOMER
from legacy_kernels import emulator, ffi, registry
from legacy_kernels.alphafold import blocks, draws, gradient
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.alphafold.modules import Activations, Parameters
from legacy_kernels.alphafold.stack import Stack

LENGTH, LIVE = 13, 11


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize(
    ("cc", "is_extra", "rows", "count", "kept_bytes"),
    [(75, False, 3, 4, 0), (70, True, 35, 1, 2**30)],
)
def test_gradients_of_any_size_are_float32s(monkeypatch, cc, is_extra, rows, count, kept_bytes):
    monkeypatch.setattr(gradient, "MOST_KEPT_BYTES", kept_bytes)
    whole = MONOMER.settings().model
    whole.global_config.eval_dropout = True
    config, random = whole.embeddings_and_evoformer.evoformer, draws.generator("gradient")
    residues = np.float32(np.arange(LENGTH) < LIVE)
    masks = {"msa": np.outer(np.arange(rows) != 1, residues), "pair": np.outer(residues, residues)}
    shapes = {"msa": (rows, LENGTH, 64 if is_extra else 256), "pair": (LENGTH, LENGTH, 128)}
    inputs, given = (
        {x: masks[x][..., None] * random.standard_normal(shapes[x], np.float32) for x in shapes}
        for _ in range(2)
    )

    @hk.transform
    def client(arrays):
        block = modules.EvoformerIteration(config, whole.global_config, is_extra)

        def one(carry):
            key, own = carry[1].split()
            return block(carry[0], masks, False, own), key

        return layer_stack.layer_stack(count)(one)((arrays, prng.SafeKey(draws.KEY)))[0]

    weights = draws.parameters(jax.eval_shape(client.init, draws.KEY, inputs))
    for name in (name for name in weights if name.endswith("transition1")):
        # At a ReLU's kink any rounding changes a gradient wholly, so keep the units away from it.
        weights[name]["bias"] = 6 * np.sign(weights[name]["bias"])
    paths = {f"{module}/{name}": x for module in weights for name, x in weights[module].items()}

    def ours(paths, arrays):
        recipe = blocks.evoformer(config, is_extra, outer_first=False)
        _, keys = recipe.keys(jnp.asarray(draws.KEY), count)
        stack = Stack(recipe.steps, count, Parameters.under("evoformer_iteration", paths), keys)
        layout, start = Layout(ffi.Target(cc, emulated=True)), Activations(**arrays)
        return gradient.run(stack, layout, start, masks["msa"], residues)._asdict()

    def pulled_back(function):
        return jax.jit(
            lambda weights, given: jax.vjp(lambda x: function(weights, x), inputs)[1](given)[0]
        )

    expected = pulled_back(lambda weights, x: client.apply(weights, draws.KEY, x))(weights, given)
    emulator.register(cc)
    fused = pulled_back(ours)
    for scale in (1, 1e-25, 1e20):
        with emulator.counting() as counted:
            found = jax.device_get(fused(paths, jax.tree.map(lambda x: x * scale, given)))  # noqa: B023
        assert counted.calls[registry.generation_symbol("gated_unit_bwd", cc)] == 2 * count
        for name, right in expected.items():
            error = np.linalg.norm(np.float64(found[name]) / scale - right) / np.linalg.norm(right)
            print(name, error)
            assert error <= 4e-3, (name, scale)
