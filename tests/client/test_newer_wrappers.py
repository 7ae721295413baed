"""Each wrapper of the newer client, and its `jax.grad`, against float64."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from client import wrappers
from client.process import SYMBOLS, quick_compile
from legacy_kernels.alphafold.draws import generator
from legacy_kernels.ffi import accuracy
from legacy_kernels.hardware.capability import VOLTA

GRADIENT_LIMIT = 4e-3

# Every other gradient is a formula in XLA.
ATTENTION_GRADIENT = {"attention": 1, "attention_bwd": 1}


def _packed_cases():
    forms = itertools.product([False, True], repeat=3)
    for (trim, column, gated), head_dim in zip(forms, [8, 32, 16, 32, 32, 8, 16, 32], strict=True):
        kernel = "packed_trim" if trim else "packed"
        name = f"{kernel}-{'column' if column else 'row'}-{'gated' if gated else 'ungated'}"
        wrapper = wrappers.packed_attention(head_dim, column=column, gated=gated, trim=trim)
        yield name, (wrapper, {kernel: 1} | ATTENTION_GRADIENT)


def _wide_cases(width):
    return {
        f"ln_gated_dual_proj-{width}": (
            wrappers.ln_gated_dual_proj(width, width, rows=71),
            {"ln_gated_dual_proj": 1},
        ),
        f"trimul_epilogue-{width}": (
            wrappers.trimul_epilogue(width, width, in_place=True, rows=71),
            {"trimul_epilogue": 1},
        ),
    }


def _called_once(kernel, **cases):
    return {f"{kernel}-{name}": (wrapper, {kernel: 1}) for name, wrapper in cases.items()}


# Each wrapper, with the kernels that it and its gradient call.
CASES = {
    "attention-msa-row": (wrappers.attention(3, 4, 39, 71, 32), ATTENTION_GRADIENT),
    # On Volta the wrapper pads 24 to 32 with zeros.
    "attention-24-no-bias": (wrappers.attention(3, 2, 67, 35, 24, bias=False), ATTENTION_GRADIENT),
    "attention-pointwise": (
        wrappers.attention(37, 4, 1, 4, 16, bias=False),
        ATTENTION_GRADIENT | {"tensor_cores": False},
    ),
    **dict(_packed_cases()),
    "layer_norm": (wrappers.layer_norm(256), {"layer_norm": 1, "tensor_cores": False}),
    "gated_dual_proj-split": (
        wrappers.gated_dual_proj(64, activation=jax.nn.sigmoid, split=True),
        {"gated_dual_proj": 2},
    ),
    "gated_dual_proj-swish": (
        wrappers.gated_dual_proj(128, activation=jax.nn.swish, split=False),
        {"gated_dual_proj": 1},
    ),
    **_called_once(
        "ln_gated_dual_proj",
        pair=wrappers.ln_gated_dual_proj(128, 128),
        unequal=wrappers.ln_gated_dual_proj(64, 128),
    ),
    **_called_once(
        "trimul_epilogue",
        pair=wrappers.trimul_epilogue(128, 128, in_place=True),
        unequal=wrappers.trimul_epilogue(128, 64, in_place=False),
    ),
    **_wide_cases(256),
    **_wide_cases(320),
    **_called_once(
        "ln_projection",
        triangle=wrappers.ln_projection(128, slots=4, heads=4, keep=True),
        no_bias=wrappers.ln_projection(64, slots=3, heads=0, keep=False),
    ),
    "ln_projection-only_bias": (
        wrappers.ln_projection(128, slots=0, heads=8, keep=True),
        {"ln_projection": 1, "tensor_cores": False},
    ),
    **_called_once(
        "output_projection",
        pair=wrappers.output_projection(128, 128, in_place=True),
        unequal=wrappers.output_projection(128, 64, in_place=False),
    ),
    **_called_once(
        "transition",
        msa=wrappers.transition(256, 1024, in_place=True),
        template=wrappers.transition(64, 128, in_place=False),
    ),
    **_called_once(
        "opm_update",
        pair=wrappers.opm_update(96, 128, in_place=True),
        narrow=wrappers.opm_update(32, 16, in_place=False),
    ),
    **_called_once(
        "opm_outer", pair=wrappers.opm_outer(32, 128), narrow=wrappers.opm_outer(16, 32)
    ),
}
WIDEST_CASES = _wide_cases(448)
ALL_CASES = CASES | WIDEST_CASES


def test_the_cases_reach_all_thirteen_kernels():
    reached = {kernel for _, calls in CASES.values() for kernel in calls} - {"tensor_cores"}
    assert reached == set(SYMBOLS)


@pytest.mark.parametrize("name", CASES)
def test_wrapper_and_its_gradient(newer_client, name, record_property):
    _run_and_compare(newer_client, name, record_property)


@pytest.mark.parametrize("name", WIDEST_CASES)
def test_the_widest_tri_mul_runs_where_the_client_sends_it(newer_client, name, record_property):
    sent = newer_client.run(_sends_the_widest).result
    if newer_client.card.emulated:
        assert sent == (newer_client.card.cc == VOLTA)
    elif not sent:
        pytest.skip("the client keeps this width in XLA on this GPU")
    if sent:
        _run_and_compare(newer_client, name, record_property)


def test_attention_without_a_gradient(newer_client):
    """Only here does the wrapper pass a placeholder for the log-sum-exp."""
    name = "attention-msa-row"
    run = newer_client.run(functools.partial(_forward, name), CASES[name][0].arguments)
    run.assert_called(attention=1)
    assert accuracy.measure(run.result, _in_float64(name)[1]).passed


def _run_and_compare(client, name, record_property):
    wrapper, calls = ALL_CASES[name]
    expected_gradients, expected = _in_float64(name)
    run = client.run(functools.partial(_on_kernels, name), *_split(wrapper.arguments))
    run.assert_called(**calls)
    gradients, results = run.result

    for result, answer, live in zip(results, expected, wrapper.live, strict=False):
        assert (result.dtype, result.shape) == (np.float16, answer.shape)
        measured = accuracy.measure([np.where(live, result, 0)], [np.where(live, answer, 0)])
        record_property("error", float(measured.error))
        assert measured.passed, measured.error
        # Only ln_gated_dual_proj may leave rows unwritten.
        assert np.isfinite(result).all() or wrapper.selector == "ln_gated_dual_proj"

    errors = {
        argument: accuracy.measure([gradients[argument]], [answer]).error
        for argument, answer in expected_gradients.items()
    }
    record_property("gradient_error", float(max(errors.values())))
    assert all(error <= GRADIENT_LIMIT for error in errors.values()), errors


def _sends_the_widest(*, cc):
    return WIDEST_CASES["ln_gated_dual_proj-448"][0].select(cc) is not None


def _forward(name, arguments, *, cc):
    wrapper, _ = ALL_CASES[name]
    return _apply(wrapper, wrapper.select(cc), arguments)


def _on_kernels(name, variables, masks, *, cc):
    wrapper, _ = ALL_CASES[name]
    function = wrapper.select(cc)
    assert function, f"the client would leave {name} to XLA"
    return _gradients_and_results(wrapper, function, variables, masks)


@functools.cache
def _in_float64(name):
    wrapper, _ = ALL_CASES[name]
    variables, masks = _split(wrapper.arguments)
    evaluate = functools.partial(_gradients_and_results, wrapper, wrapper.formula)
    with jax.enable_x64(), jax.default_device(jax.local_devices(backend="cpu")[0]):
        jitted = jax.jit(evaluate, compiler_options=quick_compile())
        return jax.device_get(jitted(jax.tree.map(np.float64, variables), masks))


def _gradients_and_results(wrapper, function, variables, masks):
    """The loss is quadratic, so the gradient depends on the kernel's result as well."""

    def loss(variables):
        results = _apply(wrapper, function, variables | masks)
        total = 0
        for index, (result, live) in enumerate(zip(results, wrapper.live, strict=False)):
            target = generator("target", index).standard_normal(result.shape, np.float32)
            total += jnp.sum(jnp.where(live, result - target, 0) ** 2) / 2
        return total, results

    return jax.grad(loss, has_aux=True)(variables)


def _apply(wrapper, function, arguments):
    in_order = (arguments[name] for name in wrapper.arguments)
    return jax.tree.leaves(function(*in_order, **wrapper.options))


def _split(arguments):
    """Return the arguments to differentiate by, and the rest."""
    masks = {
        name: array
        for name, array in arguments.items()
        if array is None or name in ("mask", "keep")
    }
    return {name: arguments[name] for name in arguments if name not in masks}, masks
