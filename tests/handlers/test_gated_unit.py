"""The gated unit's two handlers."""

import numpy as np
import pytest

from kernel_testing import assert_right, label
from legacy_kernels import emulator
from legacy_kernels.check.problems import ACTIVATIONS, GatedUnit, GatedUnitBackward

BOTH = pytest.mark.parametrize("unit", [GatedUnit, GatedUnitBackward], ids=lambda u: u.kernel)

EDGES = [
    *((rows, 32, 72, "gelu", True, True) for rows in (1, 31, 33, 64, 129)),
    *((rows, 8, 64, "swish", False, True) for rows in (255, 257)),
    *((33, depth, 16, "sigmoid", True) for depth in (0, 1, 33, 200)),
    *((33, 16, columns, "swish", True) for columns in (1, 4, 63, 65, 129, 264)),
]


@BOTH
@pytest.mark.parametrize("sizes", EDGES, ids=lambda sizes: GatedUnit(*sizes).label())
def test_edges(backend, unit, sizes):
    assert_right(backend, unit(*sizes).call())


@BOTH
def test_one_block_takes_many_tiles(emulated, unit):
    with emulator.options(multiprocessors=1):
        assert_right(emulated, unit(400, 40, 136, "gelu", bias=True, masked=True).call())


@BOTH
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_element_is_right_over_the_whole_range_of_gates(backend, unit, activation):
    gates = np.concatenate([np.linspace(-20, 20, 161), [-65504, -100, 100, 30000]])
    call = unit(1, 1, len(gates), activation).call()
    call.operands["wg"][0] = gates
    for name in {"x", "wp", "dout"}.intersection(call.operands):
        call.operands[name][:] = 1
    (result,), (expected,) = backend.run(call), call.expected()
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=2**-24)


@BOTH
def test_a_product_may_overflow_before_its_gate(backend, unit):
    call = unit(3, 128, 8, bias=True).call()
    for name, value in {"x": 32, "wp": 32, "bp": 0, "wg": 0, "bg": -4}.items():
        call.operands[name][:] = value
    assert np.isfinite(assert_right(backend, call)).all()


@BOTH
def test_masked_rows_are_zero_whatever_they_hold(backend, unit):
    call = unit(70, 16, 24, "swish", bias=True, masked=True).call()
    dead = call.operands["mask"] == 0
    for name in {"x", "dout"}.intersection(call.operands):
        call.operands[name][dead] = np.nan
    assert dead.any() and not assert_right(backend, call)[dead].any()


@BOTH
@pytest.mark.parametrize("sizes", [(65, 64, 64), (65, 43, 131), (128, 128, 128)], ids=str)
def test_no_bank_conflicts_and_each_result_is_written_once(emulated, unit, sizes):
    call = unit(*sizes, bias=True, masked=True).call()
    with emulator.options(count_traffic=True), emulator.counting() as counted:
        result = assert_right(emulated, call)
    assert counted.shared_bank_conflicts == 0
    assert counted.global_store_bytes == result.nbytes
    if sizes[0] == 128:  # one whole tile
        assert 32 * counted.global_load_sectors <= 1.1 * sum(
            x.nbytes for x in call.operands.values()
        )


@pytest.mark.parametrize(
    "problem",
    [unit(*s) for unit in (GatedUnit, GatedUnitBackward) for s in ((0, 8, 8), (3, 8, 0))],
    ids=label,
)
def test_an_empty_result_takes_no_launch(problem):
    assert problem.call().plans(75) == []
