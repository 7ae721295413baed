"""An op between a slice and an update, which XLA's GPU compiler would fold into its buffers."""

import re

import jax
import numpy as np
import pytest

from legacy_kernels import ops

pytestmark = pytest.mark.jax_versions


def unaligned_rows(norm, x):
    return norm(x[1:])


def over_its_input(norm, x):
    return x.at[:64].set(norm(x[:64]))


def half_over_its_input(norm, x):
    def step(index, x):
        chunk = jax.lax.dynamic_slice_in_dim(x, 64 * index, 64)
        return jax.lax.dynamic_update_slice_in_dim(x, norm(chunk), 64 * index + 32, 0)

    return jax.lax.fori_loop(0, 3, step, x)


def mapped_over_unaligned_slices(norm, x):
    return jax.lax.map(norm, x)


SHAPES = {
    unaligned_rows: (33, 100),
    over_its_input: (128, 128),
    half_over_its_input: (256, 128),
    mapped_over_unaligned_slices: (3, 3, 100),
}


def jitted(program, implementation=None):
    def norm(x, scale):
        return ops.rms_norm(x, scale, implementation=implementation)

    return jax.jit(lambda x, scale: program(lambda x: norm(x, scale), x), donate_argnums=0)


def arguments(program):
    x = np.random.default_rng(0).normal(size=SHAPES[program])
    return np.float16(x), np.linspace(1, 2, x.shape[-1], dtype=np.float16)


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("program", SHAPES)
def test_the_result_is_right(backend, program):
    backend.target("norm")
    with jax.default_device(backend.device):
        found, expected = (jitted(program, each)(*arguments(program)) for each in ("kernel", "xla"))
    np.testing.assert_allclose(found, expected, rtol=4e-3, atol=1e-4)


@pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="it cannot compile without a card")
def test_compiled_for_a_t4_each_call_has_buffers_of_its_own():
    import gpu_compiler  # Not on the path when this file is the script.

    _, *programs = gpu_compiler.output_of(__file__).split("HloModule")
    assert len(programs) == len(SHAPES)
    for text in programs:
        (caller,) = (each for each in text.split("\n\n") if '_sm75"' in each)
        name = re.search(r"%\S+", caller)[0]
        assert f"calls={name}," not in text, "the call lies in a fusion"


def test_for_card_ends_with_its_block():
    function = jitted(unaligned_rows)

    def targets():
        traced = function.trace(*arguments(unaligned_rows))
        return re.findall(r"target_name=\w+_(sm\d+)", str(traced.jaxpr))

    with jax.default_device(jax.devices("cpu")[0]):
        assert targets() == []
        for cc, expected in [("7.0", ["sm70"]), (75, ["sm75"]), (61, [])]:
            with ops.for_card(cc):
                assert targets() == expected
        with pytest.raises(ValueError, match="T4"), ops.for_card("T4"):
            pass


if __name__ == "__main__":
    import described_card
    from legacy_kernels.hardware import gpus

    for each in SHAPES:
        with ops.for_card(75):
            lowered = jitted(each).lower(*described_card.placed(arguments(each), gpus.named("t4")))
        print(lowered.compile(described_card.QUICK).as_text())
