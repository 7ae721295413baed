"""The launchers' plans, as Python sees them."""

import collections
from pathlib import Path

import jax
import numpy as np
import pytest

from kernel_testing import EACH_OP, label, run
from legacy_kernels import emulator, kernel_dir, plans, resources
from legacy_kernels.check.problems import (
    HEAD_DIMS,
    Attention,
    AttentionBackward,
    DotAttention,
    DotAttentionBackward,
    GatedDualProj,
    LayerNorm,
)
from legacy_kernels.hardware.cards import V100

T4_SHARED_BYTES = 64 * 1024
EPS = np.float32(1e-5)


@pytest.mark.parametrize(
    ("problem", "planner", "shape"),
    [
        (Attention, plans.attention, (3, 2, 170, 43, 32)),
        (Attention, plans.attention, (128, 4, 1, 4, 16)),
        (LayerNorm, plans.layer_norm, (65, 128)),
        (LayerNorm, plans.layer_norm, (2, 40000)),
        (GatedDualProj, plans.gated_dual_proj, (300, 8, 136)),
    ],
)
def test_the_plan_is_what_runs(emulated, problem, planner, shape):
    plan = planner(emulated.cc, *shape)
    with emulator.counting() as counted:
        run(emulated, problem(*shape).call())
    assert counted.launches == {plan.kernel: 1}
    assert counted.blocks == plan.blocks
    assert problem(*shape).call().plans(emulated.cc) == [plan]


@pytest.mark.parametrize("problem", EACH_OP, ids=label)
def test_any_calls_plans_are_what_runs(emulated, problem):
    call = problem.call()
    launches = call.plans(emulated.cc)
    with emulator.counting() as counted:
        run(emulated, call)
    assert counted.launches == collections.Counter(plan.kernel for plan in launches)
    assert counted.blocks == sum(plan.blocks for plan in launches)


@pytest.mark.parametrize("cc", [70, 75])
def test_a_plan_names_its_compiled_function(cc):
    (plan,) = Attention(3, 2, 130, 43, 48).call().plans(cc)
    assert f"AttentionKernel<lk::Sm{cc}, 48," in plan.function


@pytest.mark.parametrize("cc", [70, 75])
@pytest.mark.parametrize("head_dim", HEAD_DIMS)
def test_every_head_dim_fits_a_t4(cc, head_dim):
    assert 0 < plans.attention(cc, 512, 8, 1044, 1044, head_dim).shared_bytes <= T4_SHARED_BYTES


@pytest.mark.parametrize(
    ("problem", "warps"),
    [
        (Attention(2, 1, 64, 64, 128), 8),
        (Attention(2, 1, 64, 67, 128), 8),
        (DotAttention(2, 1, 64, 64, 128, causal=True), 8),
        (AttentionBackward(2, 1, 64, 64, 128), 4),
        (DotAttentionBackward(2, 1, 64, 64, 128, causal=True), 4),
    ],
    ids=lambda each: each if isinstance(each, int) else label(each),
)
def test_the_widest_heads_keep_their_warps_on_a_v100(problem, warps):
    for plan in problem.call().plans(70):
        registers = resources.of_kernel(Path(kernel_dir(70)), plan.function).registers
        blocks = V100.blocks_per_sm(plan.threads, registers, plan.shared_bytes)
        assert blocks * plan.threads >= 32 * warps


@pytest.mark.parametrize("cc", [70, 75])
def test_template_attention_is_not_padded_to_a_tile(cc):
    plan = plans.attention(cc, 128, 4, 1, 4, 16)
    assert plan.kernel == "short_attention"
    assert plan.blocks * plan.threads == 128 * 4 * 2


def test_a_persistent_grid_fills_its_card():
    assert plans.gated_dual_proj(70, 68121, 128, 128).blocks == 80
    assert plans.gated_dual_proj("7.5", 68121, 128, 128).blocks == 40


@pytest.mark.parametrize(
    ("planner", "arguments", "message"),
    [
        (plans.attention, (75, 1, 1, 9, 9, 40), "attention: q has .* a head dimension D among"),
        (plans.attention, (75, 1, 1, 2**25, 9, 8), "33554432, 8], expected Sq of at most"),
        (plans.attention, (75, 2**40, 1, 9, 9, 8), "thread blocks, expected at most 2147483647"),
        (plans.layer_norm, (75, 0, 8), "layer_norm: the extent M is 0, expected at least 1"),
        (plans.layer_norm, (61, 1, 8), "sm_61 has no tensor cores"),
        (plans.gated_dual_proj, (70, 2**70, 8, 8), "no float16 array has shape"),
    ],
)
def test_refusals(planner, arguments, message):
    with pytest.raises(ValueError, match=message):
        planner(*arguments)


def plan_norm(rows, eps=EPS, aliases=None, op="layer_norm", width=128):
    x, vector = jax.ShapeDtypeStruct((rows, width), np.float16), np.zeros(width, np.float32)
    return plans.for_call(op, 75, [x, vector, vector], [x], {"eps": eps}, aliases)


def test_a_call_is_planned_without_memory_or_a_launch():
    with emulator.counting() as counted:
        assert plan_norm(2**34, aliases={0: 0}) == [plans.layer_norm(75, 2**34, 128)]
    assert counted == emulator.Counters()
    assert plan_norm(0) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eps": 1e-5}, "layer_norm: attribute eps is float64, expected a scalar of dtype float32"),
        ({"eps": np.float32(-2)}, "attribute eps is -2, expected zero or more"),
        ({"eps": "small"}, "attribute eps is a string"),
        ({"eps": [1, 2]}, "attribute eps is an array"),
        ({"eps": {"value": 1}}, "attribute eps is a dictionary"),
        ({"aliases": {1: 0}}, "scale is aliased to a result"),
        ({"aliases": {0: 1}}, "alias 0 to 1 is out of range for 3 operands and 1 results"),
        ({"op": "relu"}, "relu: no op has this name, expected one of attention, .*layer_norm"),
        ({"rows": 2**50, "width": 127}, "thread blocks, expected at most 2147483647"),
        ({"rows": 2**60}, "no float16 array has shape"),
    ],
)
def test_a_refused_call_has_the_handlers_message(arguments, message):
    with pytest.raises(ValueError, match=message):
        plan_norm(**{"rows": 3, **arguments})
