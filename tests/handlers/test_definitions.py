"""Each op's Python definition against its handler, and the handlers' refusal of overlap."""

import itertools

import numpy as np
import pytest

from kernel_testing import plans_of, refusal
from legacy_kernels import ffi, plans
from legacy_kernels.check.cases import CASES
from legacy_kernels.ffi.op import Shaped

EACH_OP = pytest.mark.parametrize("op", ffi.OPS.values(), ids=ffi.OPS)


def calls_of(op):
    calls = [problem.call() for problem in CASES if problem.kernel == op.name]
    assert calls
    return calls


def is_given(argument, array, call):
    if argument.flag:
        return call.attributes.get(argument.flag, False)
    return not argument.mark or array.shape != (1,)


@EACH_OP
def test_a_definition_gives_the_launches_of_the_calls_that_check_writes_by_hand(op):
    for call in calls_of(op):
        operands = zip(op.operands, call.operands.values(), strict=False)
        results = list(zip(op.results, call.results, strict=False))
        wanted = [(each, array) for each, array in results if is_given(each, array, call)]
        bound = op.bind(
            *(array if is_given(each, array, call) else None for each, array in operands),
            want=[each.name for each, _ in wanted if each.mark],
            in_place=bool(call.aliases),
            extents={"P": call.results[-1].shape[1], "V": call.results[-1].shape[2]}
            if op.name == "norm_bwd" and call.results[-1].ndim == 4
            else None,
            **{name: call.attributes.get(name, 0) for name in op.attributes},
        )
        assert bound.aliases == call.aliases
        assert {Shaped(x.shape, x.dtype) for _, x in wanted} <= set(bound.results)
        assert plans.for_call(op.name, 75, **vars(bound)) == plans_of(75, call)


@EACH_OP
def test_any_overlap_that_is_not_an_alias_is_refused(op, monkeypatch):
    call = calls_of(op)[0]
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
