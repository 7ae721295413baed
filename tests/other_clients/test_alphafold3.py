"""AlphaFold 3's Pairformer and MSA stacks under `accelerate()`, against its own paths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import legacy_kernels
import pairformer_model
from legacy_kernels import emulator, registry
from legacy_kernels.alphafold import draws
from legacy_kernels.alphafold.clients import alphafold3

TOKENS, LIVE, BLOCKS, MSA_BLOCKS = 21, 19, 2, 2


def seeded(path, like):
    noise = draws.generator(str(path)).standard_normal(like.shape, np.float32)
    if path[-1].key in ("scale", "offset", "bias", "output_b"):
        return (path[-1].key == "scale") + 0.2 * noise
    return noise / np.sqrt(max(like.shape[1:]) if len(like.shape) > 3 else like.shape[1])


def run(dtype):
    weights = jax.tree.map_with_path(seeded, pairformer_model.weight_shapes(BLOCKS, MSA_BLOCKS))
    apply = jax.jit(pairformer_model.network(dtype, BLOCKS, MSA_BLOCKS).apply)
    pair, single = apply(weights, draws.KEY, pairformer_model.inputs(TOKENS, LIVE))
    assert pair.dtype == dtype
    assert np.isfinite(np.float32(pair)).all()
    return np.float64(pair[:LIVE, :LIVE]), np.float64(single[:LIVE])


@pytest.fixture(scope="module")
def error():
    expected = run(jnp.float32)
    return lambda dtype: np.array(
        [
            np.linalg.norm(x - y) / np.linalg.norm(y)
            for x, y in zip(run(dtype), expected, strict=True)
        ]
    )


@pytest.mark.parametrize(
    ("cc", "dtype", "whole"), [(75, jnp.bfloat16, 99), (70, jnp.float16, 99), (75, jnp.float32, 8)]
)
def test_the_stacks_are_no_less_accurate_than_in_bfloat16(
    monkeypatch, caplog, error, cc, dtype, whole
):
    monkeypatch.setattr(alphafold3, "_MOST_WHOLE_TOKENS", whole)
    stock = error(jnp.bfloat16)
    emulator.register(cc)
    with legacy_kernels.accelerate(), emulator.counting() as counted:
        ours = error(dtype)
    print(ours, stock)
    assert (ours <= (stock if dtype == jnp.bfloat16 else 4e-3)).all()
    assert not [each for each in caplog.records if each.name == "legacy_kernels"]
    strips = 1 if whole > TOKENS else 8
    for op, count in {
        "trimul_update": 2 * (BLOCKS + MSA_BLOCKS),
        "attention_packed_trim": 2 * (BLOCKS + MSA_BLOCKS) * strips,
        "gated_transition": BLOCKS + 2 * MSA_BLOCKS,
    }.items():
        assert counted.calls[registry.generation_symbol(op, cc)] == count, op
