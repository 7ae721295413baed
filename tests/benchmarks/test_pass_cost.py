"""The cost of a whole pass: against programs worked out by hand, and through XLA's compiler."""

import re

import jax
import jax.numpy as jnp
import pytest

import gpu_compiler
from cost_model import ModelError
from legacy_kernels.hardware.cards import T4
from whole_pass import hlo, timeline
from whole_pass.targets import Ratio
from whole_pass.timeline import LAUNCH_SECONDS, Place

CYCLES, DRAM = 40 * 1.59e9, 320e9  # a T4's, in a second
N = 4096
SQUARE = f"f16[{N},{N}]"
BYTES = 2 * N * N


def entries(*lines, others="", **settings):
    body = "\n".join(f"  {line}" for line in (f"%x = {SQUARE} parameter(0)", *lines))
    computations = hlo.parse(f"{others}\nENTRY %main (x: {SQUARE}) -> {SQUARE} {{\n{body}\n}}")
    return timeline.Timeline(
        computations, T4, lambda call: [3 * call.work.flops / 2048], **settings
    ).entries()


def computation(name, *lines):
    body = "\n".join(f"  {line}" for line in (f"%x = {SQUARE} parameter(0)", *lines))
    return f"%{name} (x: {SQUARE}) -> {SQUARE} {{\n{body}\n}}\n"


def loop(body, trips, scope=""):
    count = f'backend_config={{"known_trip_count":{{"n":"{trips}"}}}}' if trips else ""
    return f'%w = {SQUARE} while(%x), body=%{body}, metadata={{op_name="{scope}"}}, {count}'


@pytest.mark.parametrize(("dtype", "macs_per_cycle"), [("f16", 512), ("f32", 64)])
def test_a_gemm_runs_on_tensor_cores_only_in_float16(dtype, macs_per_cycle):
    (entry,) = entries(
        f"%a = {dtype}[{N},{N}] parameter(1)",
        f'%y = ({dtype}[{N},{N}], s8[99]) custom-call(%a, %a), custom_call_target="__cublas$gemm", '
        'backend_config={"lhs_contracting_dimensions":["1"]}',
    )
    assert entry.seconds == pytest.approx(LAUNCH_SECONDS + N**3 / macs_per_cycle / CYCLES)


def test_a_kernel_is_charged_its_bound():
    (entry,) = entries(
        f"%w = {SQUARE} parameter(1)",
        f"%b = f16[{N}] parameter(2)",
        f'%y = {SQUARE} custom-call(%x, %w, %b), custom_call_target="VoltaOutProj_sm75"',
    )
    assert entry.kind == "output_projection"
    assert entry.seconds == pytest.approx(LAUNCH_SECONDS + 3 * N**3 / 1024 / CYCLES)


def test_a_fusion_moves_only_the_part_that_it_reads_and_updates():
    fused = computation(
        "fused",
        f"%part = f16[{N // 4},{N}] slice(%x)",
        f"%negated = f16[{N // 4},{N}] negate(%part)",
        f"ROOT %y = {SQUARE} dynamic-update-slice(%x, %negated)",
    )
    (entry,) = entries(f"%y = {SQUARE} fusion(%x), calls=%fused", others=fused)
    assert entry.dram_bytes == BYTES / 2
    assert entry.seconds == pytest.approx(LAUNCH_SECONDS + BYTES / 2 / DRAM)


def test_a_stack_runs_its_blocks_at_the_least_depth_that_holds_the_live_rows():
    others = computation("block", f"%y = {SQUARE} copy(%x)")
    for name, depth, trips in (("shallow", 16, 2), ("deep", 512, 48)):
        others += computation(
            name, loop("block", trips, f"evoformer_iteration/depth_{depth}/while")
        )
    choice = f"%y = {SQUARE} conditional(%x), branch_computations={{%shallow, %deep}}, "
    choice += 'metadata={op_name="evoformer_iteration/cond"}'
    for live_rows, trips in (({}, 48), ({"trunk": 17}, 48), ({"trunk": 16}, 2)):
        (entry,) = entries(choice, others=others, live_rows=live_rows)
        assert (entry.place.stack, entry.launches) == ("trunk", trips)
        assert entry.dram_bytes == trips * 2 * BYTES


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (loop("block", None), "does not know the trips"),
        (f'%y = {SQUARE} custom-call(%x), custom_call_target="other"', "other is unknown"),
    ],
)
def test_what_cannot_be_costed_is_an_error(line, message):
    with pytest.raises(ModelError, match=message):
        entries(line)


def test_the_floor_is_the_larger_of_products_and_exponentials():
    def plain(wide, narrow):
        with jax.named_scope("pair_transition"):
            jax.lax.scan(lambda x, _: (x @ x, None), wide, length=3)
        with jax.named_scope("triangle_attention"):
            return jnp.exp(narrow @ narrow.T)

    shapes = (jax.ShapeDtypeStruct((N, width), jnp.float32) for width in (N, 8))
    assert timeline.floor_seconds(jax.make_jaxpr(plain)(*shapes).jaxpr, T4) == pytest.approx(
        {
            Place(module="pair transition"): 3 * N**3 / 512 / CYCLES,
            Place(module="triangle attention"): N**2 / 16 / CYCLES,
        }
    )


def test_a_target_can_be_missed_either_way():
    ratios = (Ratio("", value, 2, least=1, most=2) for value in (1, 3, 5))
    assert [ratio.is_met for ratio in ratios] == [False, True, False]


def test_an_accelerated_pass_compiles_for_a_t4_with_its_products_in_float16():
    options = "--length", 100, "--depths", 40, 8, "--templates"
    report = gpu_compiler.output_of(gpu_compiler.BENCHMARKS / "pass_cost.py", *options)
    rows = {name: cells for name, *cells in (re.split("  +", x) for x in report.splitlines())}
    assert rows["trimul_update"][3] == str(2 * (48 + 4 + 2 * 4))
    assert float(rows["pass"][0]) > float(rows["pass"][4]) > 0
    # The structure module and the heads are the client's, and stay in float32.
    assert float(rows["GEMM in f32"][0]) < float(rows["GEMM in f16"][0])
