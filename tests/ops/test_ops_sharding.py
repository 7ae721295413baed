"""Attention and the gated projection on four CPU devices, and across two processes."""

import contextlib
import functools
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from kernel_testing import run_in_two_processes
from legacy_kernels import ops
from ops_subjects import ATTENTION, EACH_SUBJECT, GATED
from ops_testing import EMULATED, assert_near, calling, gradient, normal

BOTH = ("a", "b")
MOVES = ("all-gather", "all-to-all", "collective-permute")


@contextlib.contextmanager
def partitioner(kind):
    """Gives a 2 x 2 mesh whose shardings come from Shardy, from GSPMD or from the arrays' types."""
    explicit_axes = {"explicit": 2, "mixed": 1}.get(kind, 0)
    axis_types = [AxisType.Explicit] * explicit_axes + [AxisType.Auto] * (2 - explicit_axes)
    devices = np.reshape(jax.local_devices(backend="cpu")[:4], (2, 2))
    mesh = Mesh(devices, BOTH, axis_types=tuple(axis_types))
    set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
    before = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", kind != "gspmd")
    try:
        with set_mesh(mesh) if explicit_axes else contextlib.nullcontext():
            yield mesh
    finally:
        jax.config.update("jax_use_shardy_partitioner", before)


def batch_specs(subject, over=BOTH):
    return tuple(P() if axis is None else P(over) for axis in subject.axes)


def place(mesh, arrays, specs):
    return jax.device_put(list(arrays), [NamedSharding(mesh, spec) for spec in specs])


def assert_stays_sharded(kind, subject, transform, arrays, specs, calls, wrap=lambda f, _: f):
    """Each device makes `calls` calls, nothing is moved, and gradients lie as their arrays do."""
    with partitioner(kind) as mesh, calling(EMULATED, **subject.calls(*(4 * n for n in calls))):
        placed = place(mesh, arrays, specs)
        compiled = jax.jit(transform(wrap(subject.on("kernel"), mesh))).lower(*placed).compile()
        gradients = compiled(*placed)
    assert not [move for move in MOVES if move in compiled.as_text()]
    for each, array in zip(gradients, placed, strict=False):
        if each.shape == array.shape:
            assert each.sharding.is_equivalent_to(array.sharding, array.ndim)
    assert_near(gradients, subject.expected(transform, *arrays))


@EACH_SUBJECT
@pytest.mark.jax_versions
@pytest.mark.parametrize("kind", ["shardy", "gspmd", "explicit", "mixed"])
def test_a_sharded_batch(subject, kind):
    # The oldest JAX cannot split one axis over an explicit and an automatic one.
    is_inexpressible = kind == "mixed" and jax.__version_info__ < (0, 7)
    specs = batch_specs(subject, "b" if is_inexpressible else BOTH)
    assert_stays_sharded(kind, subject, gradient, subject.arrays, specs, (1, 1))


@pytest.mark.jax_versions
@pytest.mark.parametrize("by_vmap", [False, True], ids=["bias", "vmap"])
def test_a_broadcast_along_a_sharded_axis_gathers_nothing(by_vmap):
    q, k, v = (normal(seed, 2, 4, 6, 2, 8) for seed in range(3))
    bias = normal(3, 2, 1, 2, 6, 6)
    arrays, specs = (q, k, v, bias), (*[P(None, BOTH)] * 3, P())
    if by_vmap:
        arrays, specs = (q[0, :, None], k[0, :1], v[0, :1]), (P(BOTH), P(), P())

    def transform(implementation):
        attend = functools.partial(ops.attention, implementation=implementation)
        attend = jax.vmap(attend, (0, None, None)) if by_vmap else attend
        return jax.grad(lambda *x: (attend(*x).astype(np.float32) ** 2).sum(), range(len(arrays)))

    with partitioner("explicit") as mesh, calling(EMULATED, **ATTENTION.calls(4, 4)):
        placed = place(mesh, arrays, specs)
        compiled = jax.jit(transform("kernel")).lower(*placed).compile()
        gradients = compiled(*placed)
    assert not [move for move in MOVES if move in compiled.as_text()]
    assert_near(gradients, jax.jit(transform("xla"))(*map(np.float32, arrays)))


@pytest.mark.jax_versions
@pytest.mark.parametrize(
    ("subject", "check_vma"), [(ATTENTION, True), (GATED, True), (GATED, False)]
)
def test_shard_map(subject, check_vma):
    specs = batch_specs(subject)

    def wrap(function, mesh):
        return jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=P(BOTH), check_vma=check_vma
        )

    assert_stays_sharded("shardy", subject, gradient, subject.arrays, specs, (1, 1), wrap)


@pytest.mark.jax_versions
@pytest.mark.parametrize(("kind", "groups"), [("shardy", 2), ("gspmd", 1), ("explicit", 2)])
def test_sharded_heads(kind, groups):
    q, k, v, bias, mask = ATTENTION.arrays
    arrays = q, k[:, :, :groups], v[:, :, :groups], bias, mask
    key_spec = P("a", None, "b") if groups > 1 else P("a")
    specs = P("a", None, "b"), key_spec, key_spec, P("b"), P("a")
    assert_stays_sharded(kind, ATTENTION, gradient, arrays, specs, (1, 1))


def test_a_bias_for_each_batch_row_and_all_heads():
    q, k, v, _, mask = ATTENTION.arrays
    specs = *[P("a", None, "b")] * 3, P("a"), P("a")
    arrays = q, k, v, normal(0, 4, 1, 10, 12), mask
    assert_stays_sharded("shardy", ATTENTION, gradient, arrays, specs, (1, 1))


@pytest.mark.parametrize("kind", ["shardy", "explicit"])
def test_sharded_positions_and_columns(kind):
    specs = P(None, "a"), P(None, "b"), P(None, "b"), P("b"), P("b"), P(None, "a")
    assert_stays_sharded(kind, GATED, gradient, GATED.arrays, specs, (1, 1))


@pytest.mark.parametrize(("subject", "kind"), [(ATTENTION, "shardy"), (GATED, "explicit")])
def test_vmap_over_one_sharded_axis_beside_another(subject, kind):
    def transform(function):
        return gradient(jax.vmap(function, subject.axes))

    specs = [P() if axis is None else P("a", "b") for axis in subject.axes]
    assert_stays_sharded(kind, subject, transform, subject.stacked(subject.axes), specs, (1, 1))


def test_sharded_experts_loop_within_their_shards():
    arrays = GATED.stacked([0] * 6, 8)
    specs = [P(BOTH)] * 6
    assert_stays_sharded("shardy", GATED, lambda f: gradient(jax.vmap(f)), arrays, specs, (2, 2))


@pytest.mark.parametrize(
    "specs",
    [(P(None, "a", None, "b"),) * 3, (P(None, None, BOTH), P(), P()), (P("a"), P("b"), P())],
    ids=["length and head_dim", "more shards than groups", "disagreeing"],
)
def test_any_other_sharding_gives_the_right_answer(specs):
    with partitioner("shardy") as mesh, calling(EMULATED, **ATTENTION.calls(4, 4)):
        placed = place(mesh, ATTENTION.arrays, (*specs, P(), P()))
        gradients = jax.jit(gradient(ATTENTION.on("kernel")))(*placed)
    assert_near(gradients, ATTENTION.expected(gradient, *ATTENTION.arrays))


@EACH_SUBJECT
@pytest.mark.jax_versions
def test_shard_map_over_part_of_a_mesh(subject):
    specs = batch_specs(subject, "a")

    def wrap(function, mesh):
        return jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=P("a"), axis_names={"a"}
        )

    assert_stays_sharded(
        "shardy", subject, gradient, subject.arrays, batch_specs(subject), (1, 1), wrap
    )


@pytest.mark.jax_versions
def test_automatic_axes_beside_others_may_shard_anything():
    specs = *[P("a", None, "b")] * 3, P("b"), P()
    with partitioner("mixed") as mesh, calling(EMULATED, **ATTENTION.calls(4, 4)):
        placed = place(mesh, ATTENTION.arrays, specs)
        gradients = jax.jit(gradient(ATTENTION.on("kernel")))(*placed)
    assert_near(gradients, ATTENTION.expected(gradient, *ATTENTION.arrays))


@EACH_SUBJECT
def test_an_eager_call_stays_sharded(subject):
    with partitioner("shardy") as mesh, calling(EMULATED, **subject.calls(4)):
        placed = place(mesh, subject.arrays, batch_specs(subject))
        out = subject.on("kernel")(*placed)
    assert out.sharding.is_equivalent_to(placed[0].sharding, out.ndim)
    assert_near(out, subject.expected(lambda function: function, *subject.arrays))


@EACH_SUBJECT
def test_plain_jax_takes_explicit_shardings(subject):
    with partitioner("explicit") as mesh:
        placed = place(mesh, subject.arrays, batch_specs(subject))
        gradients = jax.jit(gradient(subject.on("xla")))(*placed)
    assert_near(gradients, subject.expected(gradient, *subject.arrays))


def test_two_processes():
    for output in run_in_two_processes(Path(__file__).with_name("distributed_worker.py")):
        assert "gradients are right" in output, output
