"""`layer_norm` and `rms_norm` as JAX functions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec

from legacy_kernels.check import reference
from legacy_kernels.check.backend import Backend
from legacy_kernels.check.problems import DTYPES
from legacy_kernels.ops import explain
from legacy_kernels.ops.norms import layer_norm, rms_norm
from ops_testing import (
    EMULATED,
    assert_as_plain,
    assert_within,
    calling,
    collectives,
    four_devices,
    normal,
    put,
    with_gradients,
)

pytestmark = pytest.mark.usefixtures("on_the_cpu")

X, RESIDUAL = normal(0, 4, 6, 40, mean=0.5, dtype=np.float32), normal(1, 4, 6, 40, dtype=np.float32)
SCALE, OFFSET = normal(2, 40, mean=1, dtype=np.float32), normal(3, 40, dtype=np.float32)
ABSENT = np.zeros(1)


def layer(implementation):
    return functools.partial(layer_norm, implementation=implementation)


def rms(implementation):
    return lambda x, scale, r: rms_norm(x, scale, residual=r, implementation=implementation)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("centred", [True, False], ids=["layer", "rms"])
@pytest.mark.parametrize(("implementation", "cc"), [("kernel", 70), ("kernel", 75), ("xla", 75)])
def test_values_and_gradients_against_float64(implementation, cc, centred, dtype):
    x, residual, dout, dsum = (normal(i, 1, 9, 72, dtype=DTYPES[dtype]) for i in range(4))
    scale, offset = normal(4, 72, dtype=DTYPES[dtype], mean=1), normal(5, 72, dtype=np.float32)
    options = {"epsilon": 0.1, "implementation": implementation}

    @jax.jit
    def both(*args):
        if centred:
            out, pull_back = jax.vjp(functools.partial(layer_norm, **options), *args)
            return [out], pull_back(dout)
        out, pull_back = jax.vjp(lambda x, s, r: rms_norm(x, s, residual=r, **options), *args)
        return out, pull_back((dout, dsum))

    args = x, scale, offset if centred else residual
    with calling(Backend(cc), **({"norm": 1, "norm_bwd": 1} if implementation == "kernel" else {})):
        results, gradients = jax.block_until_ready(both(*args))
    assert {each.dtype for each in results} == {x.dtype}
    assert [each.dtype for each in gradients] == [each.dtype for each in args]

    rule = {"eps": 0.1, "centred": centred}
    if centred:
        expected = reference.norm(x, ABSENT, scale[None], offset[None], **rule)
        dx, dscale, last, _ = reference.norm_backward(x, dout, ABSENT, scale[None], **rule)
    else:
        expected = reference.norm(x, residual, scale[None], ABSENT, **rule)
        dx, dscale, *_ = reference.norm_backward(x + residual, dout, dsum, scale[None], **rule)
    assert_within(results, expected, 1e-6 if dtype == "fp32" else 2e-3)
    assert_within(
        gradients, (dx, dscale[0], last[0] if centred else dx), 1e-6 if dtype == "fp32" else 4e-3
    )


@pytest.mark.parametrize("argnums", [0, 1, 2, (0, 2)])
def test_any_subset_of_the_gradients(argnums):
    assert_as_plain(
        lambda i: with_gradients(layer(i), argnums), (X, SCALE, OFFSET), norm=1, norm_bwd=1
    )


@pytest.mark.parametrize(("scale", "offset"), [(None, None), (SCALE, None), (None, OFFSET)])
def test_absent_parameters(scale, offset):
    transform = lambda i: with_gradients(layer(i), (0, 1, 2))  # noqa: E731
    assert_as_plain(transform, (X[0, 0], scale, offset), norm=1, norm_bwd=1)


@pytest.mark.parametrize("used", [0, 1])
def test_a_loss_of_one_result(used):
    def transform(implementation):
        return with_gradients(lambda *args: rms(implementation)(*args)[used], (0, 1, 2))

    assert_as_plain(transform, (X, SCALE, RESIDUAL), norm=1, norm_bwd=0 if used else 1)


def test_unwanted_parameter_gradients_are_not_summed():
    x = normal(0, 200, 320, dtype=np.float32)
    for argnums, sums in ((0, {}), ((0, 1), {"column_sum": 1})):
        with calling(EMULATED, norm=1, norm_bwd=1) as counted:
            jax.block_until_ready(with_gradients(layer("kernel"), argnums)(x, x[0], x[1]))
        assert counted.launches == {"norm": 1, "norm_bwd": 1, **sums}


@pytest.mark.jax_versions
@pytest.mark.parametrize(
    "axes", [(1, None, None), (0, 0, 0), (None, 0, None), (0, None, 0)], ids=str
)
@pytest.mark.parametrize("order", ["grad of vmap", "vmap of grad"])
def test_vmap_is_one_launch(axes, order):
    def transform(implementation):
        if order == "grad of vmap":
            return with_gradients(jax.vmap(layer(implementation), axes), (0, 1, 2))
        return jax.vmap(with_gradients(layer(implementation), (0, 1, 2)), axes)

    parameters = [X[:, i] if axes[i] == 0 else X[0, i] for i in (1, 2)]
    assert_as_plain(transform, (X, *parameters), norm=1, norm_bwd=1)


def test_vmap_over_single_rows_shares_blocks():
    function = with_gradients(
        jax.vmap(
            jax.vmap(lambda x, s: rms_norm(x, s, implementation="kernel"), (0, None)), (0, None)
        ),
        (0, 1),
    )
    with calling(EMULATED, norm=1, norm_bwd=1) as counted:
        jax.block_until_ready(function(X, SCALE))
    assert counted.blocks == 2


@pytest.mark.jax_versions
def test_remat_inside_scan():
    def transform(implementation):
        step = jax.checkpoint(lambda x, scale: rms(implementation)(x, scale, jnp.cos(x)))
        return with_gradients(lambda x, scales: jax.lax.scan(step, x, scales), (0, 1))

    assert_as_plain(transform, (X, X[0, :3]), norm=6, norm_bwd=3)


@pytest.mark.jax_versions
@pytest.mark.parametrize("mode", ["automatic", "explicit", "shard_map"])
@pytest.mark.parametrize("op", [layer, rms])
def test_rows_stay_sharded_and_parameter_gradients_are_summed(op, mode):
    mesh = four_devices(AxisType.Explicit if mode == "explicit" else AxisType.Auto)
    x = put(mesh, X, "a", "b")
    last = OFFSET if op is layer else RESIDUAL
    args = x, put(mesh, SCALE), put(mesh, last, *x.sharding.spec[: last.ndim - 1])
    function = op("kernel")
    if mode == "shard_map":
        specs = tuple(each.sharding.spec for each in args)
        function = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=PartitionSpec("a", "b")
        )
    function = with_gradients(function, (0, 1, 2))
    with calling(EMULATED, norm=4, norm_bwd=4):
        gradients, results = jax.block_until_ready(jax.jit(function)(*args))
    assert collectives(function, *args) == {"all-reduce"}
    for each in (gradients[0], *jax.tree.leaves(results)):
        assert each.sharding.is_equivalent_to(x.sharding, 3)
    expected = jax.jit(with_gradients(op("xla"), (0, 1, 2)))(X, SCALE, last)
    assert_within((gradients, results), expected)


@pytest.mark.parametrize("shape", [(0, 8), (3, 0)])
def test_empty_arrays(shape):
    args = np.ones(shape, np.float32), SCALE[: shape[1]], OFFSET[: shape[1]]
    calls = {"norm_bwd": 1} if shape[1] else {}
    assert_as_plain(lambda i: with_gradients(layer(i), (0, 1, 2)), args, **calls)


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (np.ones((1, 16385), np.float16), "width 16385, and the kernels take at most 16384"),
        (np.ones((1, 8), jnp.float8_e4m3fn), "x has dtype float8_e4m3fn"),
    ],
    ids=["width", "dtype"],
)
def test_what_the_kernels_cannot_take_falls_back_with_a_reason(x, reason):
    assert reason in explain(rms_norm, x, None).reason
    with calling(EMULATED):
        assert_within(rms_norm(x, None), x)
    with pytest.raises(NotImplementedError, match=f"rms_norm: .*{reason}"):
        rms_norm(x, None, implementation="kernel")


@pytest.mark.parametrize("implementation", ["kernel", "xla"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X.astype(np.int32)}, "x has dtype int32"),
        ({"x": X[0, 0, 0]}, r"x has shape \(\)"),
        ({"x": [1.0]}, "x is a list"),
        ({"scale": SCALE[1:]}, r"scale has shape \(39,\), expected \(40,\)"),
        ({"scale": SCALE[None]}, r"scale has shape \(1, 40\)"),
        ({"residual": X[:1]}, r"residual has shape \(1, 6, 40\), expected \(4, 6, 40\)"),
        ({"residual": X.astype(np.float16)}, "residual has dtype float16, expected x's float32"),
        *(({"epsilon": each}, "epsilon is") for each in (-1e-5, np.nan, 1e39, "1", None, SCALE)),
    ],
)
def test_malformed_arguments(implementation, change, message):
    with pytest.raises(ValueError, match=f"^rms_norm: {message}"):
        rms_norm(**{"x": X, "scale": SCALE, **change}, implementation=implementation)


def test_a_malformed_offset_and_a_traced_epsilon():
    with pytest.raises(ValueError, match=r"^layer_norm: offset has shape \(1,\)"):
        layer_norm(X, SCALE, OFFSET[:1])
    with pytest.raises(ValueError, match=r"^layer_norm: epsilon is .* not traced"):
        jax.jit(layer_norm)(X, SCALE, OFFSET, epsilon=1e-5)
