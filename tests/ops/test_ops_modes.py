"""Every op in each of JAX's modes in which `jax.nn` works, and under its persistent cache."""

import functools
import json
import os
import subprocess
import sys

import jax
import jax.export
import numpy as np
import pytest

from legacy_kernels import emulator, ops
from ops_testing import EMULATED, assert_near, flags, gradient, normal

pytestmark = pytest.mark.jax_versions

X = normal(0, 2, 12, 2, 16)
SCALE, OFFSET = (normal(seed, 16, dtype=np.float32) for seed in (1, 2))
WEIGHTS, BIASES = normal(3, 16, 2, 8, spread=0.25), normal(4, 2, 8)
OPS = {
    "attention": lambda x, **options: ops.attention(
        x, x, x, normal(5, 12), flags(6, 12), is_causal=True, **options
    ),
    "gated_projection": lambda x, **options: ops.gated_projection(
        x, WEIGHTS, BIASES, flags(7, 12, 2), **options
    ),
    "layer_norm": lambda x, **options: ops.layer_norm(x, SCALE, OFFSET, **options),
    "rms_norm": lambda x, **options: ops.rms_norm(x, SCALE, residual=x, **options)[0],
    "rope": lambda x, **options: ops.rotary_embedding(x, seq_offset=np.array(3), **options),
}
MODES = {
    "strict dtypes": lambda: jax.numpy_dtype_promotion("strict"),
    "strict ranks": lambda: jax.numpy_rank_promotion("raise"),
    "compile-time eval": jax.ensure_compile_time_eval,
    "debug_infs": lambda: jax.debug_infs(True),
    "debug_nans": lambda: jax.debug_nans(True),
    "disable_jit": jax.disable_jit,
    "checking_leaks": jax.checking_leaks,
}
EACH_OP = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


@EACH_OP
@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("implementation", ["kernel", "xla"])
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_mode_changes_no_value_or_gradient(op, implementation, mode):
    EMULATED.target("norm")
    function = functools.partial(op, implementation=implementation)
    with mode(), emulator.counting() as counted:
        found = jax.block_until_ready((function(X), gradient(function)(X)))
    assert bool(counted.calls) == (implementation == "kernel")
    assert_near(found, (function(X), gradient(function)(X)))


@EACH_OP
@pytest.mark.usefixtures("on_the_cpu")
def test_symbolic_shapes_take_the_plain_path(op):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 12, 2, 16"), X.dtype)
    with ops.for_card(75):
        assert "symbolic shape" in ops.explain(op, shape).reason
        exported = jax.export.export(jax.jit(op))(shape)
    assert_near(exported.call(X), op(X))


CACHED = """
import jax, numpy as np
from legacy_kernels import emulator, ops

emulator.register(75)
mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "x")
by_rows = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
x = jax.device_put(np.ones((2, 8), np.float16), by_rows)
results = [
    ops.layer_norm(x, None, None, implementation="kernel"),
    ops.rms_norm(x, None, implementation="kernel"),
    ops.rms_norm(x, None, epsilon=3, implementation="kernel"),
]
print([float(np.asarray(each)[0, 0]) for each in results])
"""


def test_the_persistent_cache_tells_ops_and_settings_apart(tmp_path):
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_REMOVE_CUSTOM_PARTITIONING_PTR_FROM_CACHE_KEY": "true",
    }
    entries = []
    for _ in range(2):
        printed = subprocess.check_output([sys.executable, "-c", CACHED], env=environment)
        assert json.loads(printed) == [0, 1, 0.5]
        entries.append(set(tmp_path.iterdir()))
    assert entries[0] == entries[1] != set()
