"""Each op's Python definition against its handler, and the handlers' refusal of overlap."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import contract_tables
from kernel_testing import arguments_of, refusal
from legacy_kernels import ffi, plans, registry, resources

EACH_OP = pytest.mark.parametrize("op", ffi.OPS.values(), ids=ffi.OPS)


@EACH_OP
def test_the_example_has_every_array_with_the_defined_rank_and_dtype(op):
    call = op.example.call()
    assert call.plans(70) and call.plans(75)
    for each, (_, array) in zip(op.operands + op.results, arguments_of(call), strict=True):
        assert array.ndim == len(each.axes) and not each.is_placeholder(array)
        assert each.dtype in (None, array.dtype)


@pytest.mark.parametrize("cc", [70, 75])
def test_check_has_a_case_for_every_compiled_kernel(cc):
    record = Path(registry.kernel_dir(cc), resources.RECORD_NAME)
    # The idle kernel does nothing, and only the CUDA handlers launch it.
    compiled = json.loads(record.read_text()).keys() - {"lk::IdleKernel"}
    cases = [case for op in ffi.OPS.values() for case in op.cases]
    assert {plan.function for case in cases for plan in case.call().plans(cc)} == compiled


def test_the_contracts_tables_are_those_of_the_definitions():
    page = contract_tables.CONTRACT.read_text()
    assert contract_tables.with_current_tables(page) == page


@EACH_OP
def test_any_overlap_that_is_not_an_alias_is_refused(op, monkeypatch):
    call = op.example.call()
    call.aliases = {}
    arrays = [*call.operands.values(), *call.results]
    apart = plans._side_by_side(op.name, arrays)
    pairs = itertools.product(range(len(arrays)), range(len(call.operands), len(arrays)))
    for moved, result in pairs:
        if moved != result and apart[result][3] > 16:
            dtype, shape, _, size = apart[moved]
            buffers = [
                *apart[:moved],
                (dtype, shape, apart[result][2] + 16, size),
                *apart[moved + 1 :],
            ]
            monkeypatch.setattr(plans, "_side_by_side", lambda *_, buffers=buffers: buffers)
            assert "expected no overlap" in refusal(75, call)


X, VECTOR = np.ones((2, 8), np.float16), np.ones(8, np.float32)


@pytest.mark.parametrize(
    ("operands", "settings", "message"),
    [
        ((X[0], VECTOR, VECTOR), {}, r"x has shape \[8\], expected \[M, C\]"),
        ((X, VECTOR), {}, r"offset is None, expected \[C\]"),
        ((X, VECTOR, VECTOR[:4]), {}, r"offset has shape \[4\], expected \[8\]"),
        ((X, VECTOR, VECTOR), {"epsilon": 1}, "attribute epsilon is unknown, expected eps"),
        ((X, VECTOR, VECTOR), {"want": ["mean"]}, "result mean is unknown"),
    ],
)
def test_a_wrong_call_is_refused_when_it_is_traced(operands, settings, message):
    with pytest.raises(ValueError, match=f"^layer_norm: {message}"):
        ffi.layer_norm(ffi.Target(75), *operands, eps=1e-5, **settings)


def test_an_attribute_that_does_not_fit_is_not_wrapped():
    operands = ffi.gated_dual_proj.example.call().operands.values()
    with pytest.raises(ValueError, match=f"attribute activation is {2**64}, expected one within"):
        ffi.gated_dual_proj.bind(*operands, activation=2**64)
