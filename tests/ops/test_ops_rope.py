"""`rotary_embedding` as a JAX function."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec

from legacy_kernels.check.backend import Backend
from legacy_kernels.check.problems import DTYPES
from legacy_kernels.ops import rope_tables
from legacy_kernels.ops.rope import rotary_embedding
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

QUERY, KEY = normal(0, 4, 6, 4, 16, dtype=np.float32), normal(1, 4, 6, 2, 16, dtype=np.float32)
COS, SIN = normal(2, 11, 8, dtype=np.float32), normal(3, 11, 8, dtype=np.float32)
OFFSETS = np.array([3, 0, 5, 1], np.int32)


def by_matrices(x, offset=0, base=10_000, interleaved=False, sign=1):
    """Multiplies [batch, length, heads, head_dim] by a float64 rotation for each position."""
    batch, length, _, size = x.shape
    positions = np.broadcast_to(np.reshape(offset, (-1, 1)) + np.arange(length), (batch, length))
    matrices = np.zeros((batch, length, size, size))
    for i in range(size // 2):
        a, b = (2 * i, 2 * i + 1) if interleaved else (i, i + size // 2)
        angles = sign * positions * base ** (-2 * i / size)
        matrices[..., a, a] = matrices[..., b, b] = np.cos(angles)
        matrices[..., b, a], matrices[..., a, b] = np.sin(angles), -np.sin(angles)
    return np.einsum("nsij,nshj->nshi", matrices, x.astype(np.float64))


def with_tables(implementation):
    return lambda q, k, cos, sin, offset: rotary_embedding(
        q, k, cos=cos, sin=sin, seq_offset=offset, implementation=implementation
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("implementation", "cc"), [("kernel", 70), ("kernel", 75), ("xla", 75)])
def test_values_and_gradients_against_float64(implementation, cc, interleaved, dtype):
    heads = tuple(each.astype(DTYPES[dtype]) for each in (QUERY, KEY))
    cotangents = tuple(each[::-1] for each in heads)
    options = {"base": 500, "interleaved": interleaved}
    op = functools.partial(rotary_embedding, seq_offset=7, implementation=implementation, **options)

    @jax.jit
    def both(*heads):
        results, pull_back = jax.vjp(op, *heads)
        return results, pull_back(cotangents)

    with calling(Backend(cc), rope=2 if implementation == "kernel" else 0):
        found = jax.block_until_ready(both(*heads))
    assert {each.dtype for each in jax.tree.leaves(found)} == {heads[0].dtype}
    expected = [by_matrices(x, 7, **options) for x in heads]
    expected += [by_matrices(x, 7, sign=-1, **options) for x in cotangents]
    assert_within(found, expected, 1e-6 if dtype == "fp32" else 2e-3)


@pytest.mark.parametrize("implementation", ["kernel", "xla"])
@pytest.mark.parametrize("axis", [0, 2, -2])
def test_any_sequence_axis(implementation, axis):
    query, key = (np.moveaxis(each, 1, axis) for each in (QUERY, KEY))
    with calling(EMULATED, rope=1 if implementation == "kernel" else 0):
        found = rotary_embedding(query, key, seq_axis=axis, implementation=implementation)
        found = [np.moveaxis(np.asarray(each), axis, 1) for each in found]
    assert_within(found, [by_matrices(QUERY), by_matrices(KEY)])


@pytest.mark.jax_versions
@pytest.mark.parametrize("offset", [0, -3, 1_000_003, 2**31 - 7, OFFSETS * 99_991], ids=str)
def test_a_traced_offset_loses_no_precision(offset):
    function = jax.jit(functools.partial(rotary_embedding, implementation="kernel"))
    with calling(EMULATED, rope=1):
        found = jax.block_until_ready(function(QUERY, seq_offset=offset))
    assert_within(found, by_matrices(QUERY, offset), 2e-6)


def test_tables_from_a_base_are_made_once():
    rope_tables.cached.cache_clear()
    jax.eval_shape(lambda q: rotary_embedding(rotary_embedding(q, base=77), base=77), QUERY)
    assert rope_tables.cached.cache_info()[:2] == (1, 1)


@pytest.mark.parametrize("implementation", ["kernel", "xla"])
@pytest.mark.parametrize(
    ("offset", "known"),
    [(np.int32(-2), [2, 3, 4, 5]), (np.int32(8), [0, 1, 2]), (np.uint32(2**32 - 1), [])],
    ids=str,
)
def test_a_traced_position_outside_the_tables_gives_nan(implementation, offset, known):
    with calling(EMULATED, rope=1 if implementation == "kernel" else 0):
        out = np.asarray(jax.jit(with_tables(implementation))(QUERY, None, COS, SIN, offset))
    assert np.isfinite(out[:, known]).all()
    assert np.isnan(np.delete(out, known, 1)).all()


@pytest.mark.parametrize(("argnums", "calls"), [(0, 2), (1, 2), (3, 1), ((0, 1, 2, 3), 2)])
@pytest.mark.parametrize("offset", [np.int32(2), OFFSETS], ids=["shared", "each"])
def test_any_subset_of_the_gradients(argnums, calls, offset):
    args = QUERY, KEY, COS, SIN, offset
    assert_as_plain(lambda i: with_gradients(with_tables(i), argnums), args, rope=calls)


def test_a_loss_of_the_key_alone():
    def transform(implementation):
        return with_gradients(lambda *args: with_tables(implementation)(*args)[1], (0, 1, 2))

    assert_as_plain(transform, (QUERY, KEY, COS, SIN, 2), rope=2)


@pytest.mark.jax_versions
@pytest.mark.parametrize(
    "axes", [(0, 0, None, None, None), (0, 0, None, None, 0), (0, None, 0, None, None)], ids=str
)
@pytest.mark.parametrize("order", ["grad of vmap", "vmap of grad"])
def test_vmap_is_one_launch(axes, order):
    def transform(implementation):
        if order == "grad of vmap":
            return with_gradients(jax.vmap(with_tables(implementation), axes), (0, 1, 2))
        return jax.vmap(with_gradients(with_tables(implementation), (0, 1, 2)), axes)

    whole = QUERY, KEY, normal(4, 4, 11, 8, dtype=np.float32), SIN[None], OFFSETS
    args = [each[0] if axis is None else each for each, axis in zip(whole, axes, strict=True)]
    assert_as_plain(transform, args, rope=2)


def test_decoding_in_a_scan_with_remat_matches_the_whole_sequence():
    @jax.checkpoint
    def step(position, query):
        out = rotary_embedding(query[:, None], seq_offset=position, implementation="kernel")
        return position + 1, out[:, 0]

    def decode(query):
        return jax.lax.scan(step, 0, query.swapaxes(0, 1))[1].swapaxes(0, 1)

    with calling(EMULATED, rope=12):
        found = jax.block_until_ready(jax.jit(with_gradients(decode))(QUERY))
    assert_within(found, jax.jit(with_gradients(rotary_embedding))(QUERY))


@pytest.mark.jax_versions
@pytest.mark.parametrize(
    ("mode", "spec"),
    [
        ("automatic", ("a", "b")),
        ("automatic", ("a", None, "b")),
        ("explicit", ("a", "b")),
        ("shard_map", ("a", None, "b")),
    ],
    ids=str,
)
@pytest.mark.parametrize("tables", [{}, {"cos": COS, "sin": SIN}], ids=["base", "tables"])
def test_batch_sequence_and_heads_stay_sharded(mode, spec, tables):
    def op(implementation):
        return lambda q, k, offset: rotary_embedding(
            q, k, seq_offset=offset, implementation=implementation, **tables
        )

    mesh = four_devices(AxisType.Explicit if mode == "explicit" else AxisType.Auto)
    args = put(mesh, QUERY, *spec), put(mesh, KEY, *spec), put(mesh, OFFSETS[0])
    function = op("kernel")
    if mode == "shard_map":
        specs = tuple(each.sharding.spec for each in args)
        function = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(*spec)
        )
    function = with_gradients(function, (0, 1))
    with calling(EMULATED, rope=8):
        found = jax.block_until_ready(jax.jit(function)(*args))
    assert not collectives(function, *args)
    assert all(x.sharding.is_equivalent_to(args[0].sharding, 4) for x in jax.tree.leaves(found))
    assert_within(found, jax.jit(with_gradients(op("xla"), (0, 1)))(QUERY, KEY, OFFSETS[0]))


@pytest.mark.jax_versions
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_sharded_offsets_and_the_tables_gradients(kind):
    mesh = four_devices(kind)
    arrays = QUERY, KEY, COS, SIN, OFFSETS
    args = [put(mesh, x, *["a"] * (x.ndim != 2)) for x in arrays]
    function = with_gradients(with_tables("kernel"), (0, 2, 3))
    with calling(EMULATED, rope=8):
        found = jax.block_until_ready(jax.jit(function)(*args))
    assert collectives(function, *args) == {"all-reduce"}
    assert_within(found, jax.jit(with_gradients(with_tables("xla"), (0, 2, 3)))(*arrays))


@pytest.mark.parametrize("implementation", ["kernel", "xla"])
def test_explicitly_sharded_offsets_with_a_base(implementation):
    mesh = four_devices(AxisType.Explicit)
    function = jax.jit(functools.partial(rotary_embedding, implementation=implementation))
    with calling(EMULATED, rope=4 if implementation == "kernel" else 0):
        found = function(put(mesh, QUERY, "a", "b"), seq_offset=put(mesh, OFFSETS, "a"))
        assert_within(found, by_matrices(QUERY, OFFSETS))


@pytest.mark.parametrize("shape", [(0, 3, 2, 8), (2, 0, 2, 8), (2, 3, 2, 0)])
@pytest.mark.parametrize("implementation", ["kernel", "xla"])
def test_empty_arrays(shape, implementation):
    with calling(EMULATED):
        out = rotary_embedding(np.ones(shape, np.float16), implementation=implementation)
        assert out.block_until_ready().shape == shape


@pytest.mark.parametrize("implementation", ["kernel", "xla"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": QUERY[..., 1:]}, r"query has shape \(4, 6, 4, 15\)"),
        ({"query": QUERY.astype(np.int32)}, "query has dtype int32"),
        ({"key": KEY[:, 1:]}, r"key has shape \(4, 5, 2, 16\)"),
        ({"key": KEY[0]}, r"key has shape \(6, 2, 16\)"),
        ({"key": KEY.astype(np.float16)}, "key has dtype float16, expected the query's float32"),
        *(({"seq_axis": each}, "seq_axis is") for each in (-1, 3, -5, 1.0)),
        ({"interleaved": "no"}, "interleaved is 'no'"),
        *(({"base": each}, "base is") for each in (0, np.inf, "1")),
        ({"cos": COS, "sin": SIN, "base": 10}, "base is 10, expected None"),
        ({"cos": COS}, "sin is a NoneType"),
        (
            {"cos": QUERY[0, :, 0], "sin": SIN},
            r"cos has shape \(6, 16\), expected \(positions, 8\)",
        ),
        ({"cos": COS, "sin": SIN[1:]}, r"sin has shape \(10, 8\)"),
        *(({"cos": COS, "sin": SIN, "seq_offset": n}, f"seq_offset is {n}") for n in (-1, 6)),
        ({"seq_offset": 2**31}, "seq_offset is 2147483648"),
        ({"seq_offset": 1.5}, "seq_offset is 1.5"),
        ({"seq_offset": SIN[0]}, "seq_offset has dtype float32"),
        ({"seq_offset": OFFSETS[1:]}, r"seq_offset has shape \(3,\)"),
        ({"seq_offset": OFFSETS, "seq_axis": 0}, r"seq_offset has shape \(4,\)"),
    ],
)
def test_malformed_arguments(implementation, change, message):
    with pytest.raises(ValueError, match=f"^rotary_embedding: {message}"):
        rotary_embedding(**{"query": QUERY, **change}, implementation=implementation)


@pytest.mark.parametrize(
    "offset", [2**32 + 1, np.array(2**32 + 1), np.array([0, 2**31], np.uint32)]
)
def test_an_offset_that_does_not_fit_is_not_wrapped(offset):
    with pytest.raises(ValueError, match=r"seq_offset is \d+, expected positions that fit int32"):
        rotary_embedding(np.ones((2, 3, 1, 8), np.float16), seq_offset=offset)
