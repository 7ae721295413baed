"""The cost model on small listings whose answers are worked out by hand."""

import json
import math
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import cost
import legacy_kernels
from cost_model import ModelError
from cost_model.blocks import block_cost
from cost_model.control_flow import EXIT, analyse
from cost_model.estimate import estimate
from cost_model.ops import CASES, SteadyLoop, WholeKernel
from cost_model.resources import instruction_cycles
from cost_model.sass import Instruction, Usage, parse_functions, parse_instructions, parse_usage
from cost_model.steady_path import steady_iteration, whole_kernel

MMA = "HMMA.1688.F32"


def assemble(source):
    """Turn `label: instruction; ...`, with >label for a target, into a listing and its labels."""
    labels, lines = {}, []
    for statement in filter(str.strip, re.split(r"[;\n]", source)):
        label, _, text = statement.rpartition(":")
        if label:
            labels[label.strip()] = 16 * len(lines)
        lines.append(f"/*{16 * len(lines):04x}*/ {text} ;")
    return re.sub(r">(\w+)", lambda target: hex(labels[target[1]]), "\n".join(lines)), labels


def code_of(source):
    return parse_instructions(assemble(source)[0])


def labels_on_path(walk, source, trips=()):
    names = {address: label for label, address in assemble(source)[1].items()}
    path = walk(analyse(code_of(source)), trips)
    return " ".join(names[block] for block in path if block in names)


def run_benchmark(*arguments, **environment):
    command = [sys.executable, cost.__file__, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


class TestParser:
    def test_code_is_split_by_function_and_architecture(self):
        listing = """
Fatbin elf code:
arch = sm_70
\tcode for sm_70
\t\tFunction : first
\t.headerflags\t@"EF_CUDA_SM70"
        /*0000*/              @!P0 LDG.E.128.SYS R4, [R2+0x10] ;   /* 0x0000100002048381 */
                                                                   /* 0x000ea200001eed00 */
        /*0010*/                   BRA 0x10;                       /* 0xfffffff000007947 */
\t\tFunction : second
        /*10a00*/                  EXIT ;                          /* 0x000000000000794d */
Fatbin elf code:
arch = sm_75
\t\tFunction : first
        /*0000*/                   NOP;                            /* 0x0000000000007918 */
"""
        assert parse_functions(listing, 70) == {
            "first": [
                Instruction(0, "!P0", "LDG", ("E", "128", "SYS"), ("R4", "[R2+0x10]")),
                Instruction(16, None, "BRA", (), ("0x10",)),
            ],
            "second": [Instruction(0x10A00, None, "EXIT", (), ())],
        }
        assert parse_functions(listing, 75) == {"first": [Instruction(0, None, "NOP", (), ())]}

    def test_stack_and_local_memory_count_as_spills(self):
        listing = """
Fatbin elf code:
arch = sm_75
Resource usage:
 Function lean:
  REG:40 STACK:0 SHARED:512 LOCAL:0 CONSTANT[0]:396
 Function greedy:
  REG:255 STACK:24 SHARED:0 LOCAL:8 CONSTANT[2]:16 CONSTANT[0]:396
"""
        assert parse_usage(listing, 75) == {"lean": Usage(40, 0), "greedy": Usage(255, 32)}
        assert parse_usage(listing, 70) == {}


class TestResources:
    def test_fp16_shares_the_tensor_port_on_volta_alone(self):
        (instruction,) = code_of("HADD2.F32")
        assert instruction_cycles(instruction, 70) == {"issue": 0.25, "fp16": 0.5, "tensor": 0.5}
        assert instruction_cycles(instruction, 75) == {"issue": 0.25, "fp16": 0.5}

    @pytest.mark.parametrize(
        ("text", "resource", "on_sm70", "on_sm75"),
        [
            (MMA, "tensor", 2, 2),
            ("HMMA.884.F32.F32.STEP3", "tensor", 0.5, 0.5),
            ("HMMA.884.F16.F16.STEP1", "tensor", 1, 1),
            ("@P0 FFMA.FTZ", "fma", 0.5, 0.5),
            ("IMAD.MOV.U32", "fma", 0.5, 0.5),
            ("IMAD.WIDE.U32", "fma", 1, 1),
            ("IMAD.HI", "fma", 1, 1),
            ("LEA.HI.X", "alu", 0.5, 0.5),
            ("FMNMX", "alu", 0.5, 0.5),
            ("MUFU.EX2", "xu", 2, 2),
            ("F2F.F16.F32", "xu", 2, 2),
            ("SHFL.BFLY", "lsu", 1, 1),
            ("LDG.E.U16.SYS", "lsu", 1, 2),
            ("LDG.E.LTC128B.SYS", "lsu", 1, 2),
            ("LDG.E.128.CONSTANT.SYS", "lsu", 4, 8),
            ("STS.64", "lsu", 2, 4),
            ("RED.E.ADD.F32.FTZ.RN", "lsu", 1, 2),
            ("LDS.U", "lsu", 1, 2),
            ("LDS.U.64", "lsu", 2, 2),
            ("LDS.U.128", "lsu", 4, 4),
            ("LDSM.16.M88", "lsu", 1, 2),
            ("LDSM.16.MT88.4", "lsu", 4, 8),
        ],
    )
    def test_cycles(self, text, resource, on_sm70, on_sm75):
        (instruction,) = code_of(text)
        assert instruction_cycles(instruction, 70) == {"issue": 0.25, resource: on_sm70}
        assert instruction_cycles(instruction, 75) == {"issue": 0.25, resource: on_sm75}

    @pytest.mark.parametrize("text", ["BAR.SYNC", "UIMAD.WIDE", "ULDC.64", "BSYNC B0"])
    def test_control_and_uniform_instructions_only_issue(self, text):
        assert instruction_cycles(code_of(text)[0], 75) == {"issue": 0.25}

    @pytest.mark.parametrize("text", ["DFMA", "HMMA.16816.F32"])
    def test_an_unknown_instruction_is_not_free(self, text):
        with pytest.raises(ModelError, match=f"no entry for {text}"):
            instruction_cycles(code_of(text)[0], 75)


class TestControlFlow:
    @pytest.mark.parametrize(
        ("first", "successors"),
        [
            ("BRA >end", {0: (32,), 32: (EXIT,)}),
            ("@P0 BRA >end", {0: (16, 32), 16: (32,), 32: (EXIT,)}),
            ("BRA !P1, >end", {0: (16, 32), 16: (32,), 32: (EXIT,)}),
            ("@P0 CALL.REL.NOINC >end", {0: (16, 32), 16: (32,), 32: (EXIT,)}),
            ("@P0 EXIT", {0: (16, EXIT), 16: (EXIT,)}),
            ("BRA.DIV >end", {0: (EXIT,)}),
            ("BSSY B0, >end", {0: (EXIT,)}),
        ],
    )
    def test_blocks(self, first, successors):
        flow = analyse(code_of(f"{first}; NOP; end: EXIT; spin: BRA >spin"))
        assert {address: block.successors for address, block in flow.blocks.items()} == successors
        assert not flow.loops

    def test_subroutine_bodies_are_left_out(self):
        flow = analyse(code_of("CALL.REL.NOINC >f; EXIT; f: @P0 BRA >f; RET.REL.NODEC R4 0x0"))
        assert [len(block.instructions) for block in flow.blocks.values()] == [2]

    def test_a_cold_arm_is_part_of_its_loop_and_no_loop_itself(self):
        source = """
            outer: NOP
            inner: @P0 BRA >cold
            join: @P1 BRA >inner
            latch: @P2 BRA >outer
            EXIT
            cold: BRA >join
        """
        loops = analyse(code_of(source)).loops
        assert {header: loop.body for header, loop in loops.items()} == {
            0: {0, 16, 32, 48, 80},
            16: {16, 32, 80},
        }

    @pytest.mark.parametrize(
        ("source", "message"),
        [
            ("BRX R2 -0x10; EXIT", "indirect branch"),
            ("@P0 BRA >b; a: NOP; b: @P1 BRA >a; EXIT", "more than one way in"),
        ],
    )
    def test_refusals(self, source, message):
        with pytest.raises(ModelError, match=message):
            analyse(code_of(source))


def loop_with_choice(first, second):
    return f"""
        top: {MMA}; @P0 BRA >second
        first: {first}; BRA >join
        second: {second}; BRA >join
        join: @P1 BRA >top
        EXIT
    """


class TestSteadyPath:
    @pytest.mark.parametrize(
        ("steady", "rare"),
        [
            (f"{MMA}; NOP", "LDG.E.128"),
            ("LDG.E.128; NOP", "NOP"),
            ("STG.E.128; NOP", "NOP"),
            ("STS.128; NOP", "NOP"),
            ("STS.64; NOP", "NOP"),
            ("LDG.E.U8; NOP", "NOP"),
            ("LDS.U.128; FADD", "FSEL"),
            ("NOP", "LDS.U; FMNMX; STS"),
            ("NOP", "LDG.E.U16; LDG.E.U16"),
            ("LDG.E.128 R4; NOP; NOP", "LDG.E.U16 R4; LDG.E.U16 R5"),
            ("LDG.E; NOP; NOP", "LDG.E.U16; LDG.E.U16"),
            ("NOP", "FMUL; FMUL"),
            ("NOP; NOP; NOP; NOP", "NOP; edge: LDG.E.U16; @P2 BRA >edge"),
            ("MUFU.RCP; FFMA; FFMA", "CALL.ABS.NOINC 0x0"),
        ],
    )
    def test_arm_choice_in_either_order(self, steady, rare):
        assert labels_on_path(steady_iteration, loop_with_choice(steady, rare)) == "top first join"
        assert labels_on_path(steady_iteration, loop_with_choice(rare, steady)) == "top second join"

    def test_code_that_runs_once_a_tile_takes_its_longer_arms(self):
        source = f"""
            @P0 BRA >tile
            divide: MUFU.RCP
            tile: {MMA}; @P1 BRA >latch
            swish: FMUL
            latch: @P2 BRA >tile
            EXIT
        """
        assert labels_on_path(whole_kernel, source, (1,)) == "divide tile swish latch"

    def test_an_unavoidable_loop_needs_a_trip_count(self):
        source = f"top: {MMA}; copy: LDG.E.U16; @P0 BRA >copy; @P1 BRA >top; EXIT"
        with pytest.raises(ModelError, match="0x10, whose trip count is unknown"):
            labels_on_path(steady_iteration, source)

    def test_a_loop_of_wide_loads_is_never_skipped(self):
        source = loop_with_choice("NOP; copy: LDG.E.128; @P2 BRA >copy", "NOP")
        assert labels_on_path(steady_iteration, source, (2,)) == "top first copy copy join"
        with pytest.raises(ModelError, match="0 trip counts are given for 1 working loops"):
            labels_on_path(steady_iteration, source)

    def test_the_main_loop_must_be_unambiguous(self):
        with pytest.raises(ModelError, match="found 2"):
            labels_on_path(steady_iteration, f"a: {MMA}; @P0 BRA >a; b: {MMA}; @P0 BRA >b; EXIT")

    def test_a_test_at_the_top_runs_once_more_than_the_body(self):
        source = f"test: @P0 BRA >end; body: {MMA}; BRA >test; end: EXIT"
        assert labels_on_path(whole_kernel, source, (2,)) == "test body test body test end"

    def test_a_test_in_the_middle_cuts_the_last_trip_short(self):
        source = f"body: {MMA}; @P0 BRA >end; advance: BRA >body; end: EXIT"
        assert labels_on_path(whole_kernel, source, (2,)) == "body advance body end"

    def test_a_persistent_loop_pays_for_going_round(self):
        source = f"body: {MMA}; @P0 EXIT; advance: BRA >body"
        assert labels_on_path(whole_kernel, source, (1,)) == "body advance"


ATTENTION = f"""
    S2R
    top: @P0 BRA >compute
    prefetch: LDG.E.128; @P1 LDG.E.128
    compute: @P2 BRA >stage
    LDSM.16.M88.4; {MMA}; MUFU.EX2; MUFU.EX2; @P3 BRA >values
    rescale: MUFU.EX2; FMUL
    values: {MMA}
    stage: STS.128; BAR.SYNC; @P4 BRA >top
    STG.E.128; EXIT
"""

PROJECTION = f"""
    prologue: S2R; @P0 EXIT
    tile: CS2R
    slice: @P1 BRA >prefetch
    next_tile: IMAD.WIDE; IMAD.WIDE
    prefetch: LDG.E.128; {MMA}; STS.128; @P2 BRA >slice
    epilogue: MUFU.TANH; @P3 BRA >latch
    store: STG.E.128
    latch: @P4 BRA >tile
    EXIT
"""


class TestEstimate:
    def test_steady_loop(self):
        # 2,048 MACs at head dim 8 are 128 scores, so each sum is multiplied by 8.
        result = estimate(code_of(ATTENTION), SteadyLoop(macs_per_score=16), 75)
        assert (result.work, result.instructions) == (128, 13 * 8)
        assert Counter(result.cycles) == Counter(issue=26, tensor=32, xu=32, lsu=256)
        assert (result.limit, result.bound) == ("lsu", 256)

    def test_whole_kernel(self):
        assert labels_on_path(whole_kernel, PROJECTION, (1, 4)) == (
            f"prologue tile {'slice prefetch ' * 3}slice next_tile prefetch epilogue store latch"
        )
        result = estimate(code_of(PROJECTION), WholeKernel(warp_macs=4096, trips=(1, 4)), 70)
        # Three instructions before the slices, five in each, two more in the last, five after.
        assert result.instructions == 30 / 4
        assert Counter(result.cycles) == Counter(
            issue=30 / 16, tensor=2, fma=0.5, alu=0.125, xu=0.5, lsu=9
        )

    def test_stale_trip_counts_are_refused(self):
        with pytest.raises(ModelError, match="does 2,048 MACs, but its tile has 4,096"):
            estimate(code_of(PROJECTION), WholeKernel(warp_macs=4096, trips=(1, 2)), 70)

    def test_macs_that_do_not_suit_the_head_dim_are_refused(self):
        with pytest.raises(ModelError, match="whole scores"):
            estimate(code_of(ATTENTION), SteadyLoop(macs_per_score=48), 75)


def attention_name(head_dim, aligned):
    values = f"Li{head_dim}ELNS_16AttentionVariantE{1 - aligned}E"
    return f"_ZN2lk12kernel_entryINS_15AttentionKernelINS_4Sm70E{values}EEEEvT_"


def test_a_case_finds_its_own_instantiation():
    (case,) = [each for each in CASES if (each.op, each.size) == ("attention_odd_length", 8)]
    others = [
        attention_name(8, 1),
        attention_name(48, 0),
        attention_name(8, 0).replace("15Attention", "20ShortAttention"),
    ]
    assert case.find_function([*others, attention_name(8, 0)]) == attention_name(8, 0)
    with pytest.raises(ModelError, match="AttentionKernel<Arch, 8, 1>, found 0"):
        case.find_function(others)


def name_of(case):
    values = "".join(f"Li{value:d}E" for value in case.template_values)
    return f"{len(case.template)}{case.template}INS_4Sm70E{values}E"


def listing_of(case, exponentials):
    """A kernel that has the case's MMAs and loops, and little else."""
    scope = case.scope
    loops = "".join(f"at{i}: LDG.E.128; @P0 BRA >at{i};" for i in range(len(scope.trips)))
    if isinstance(scope, SteadyLoop):
        mmas = f"{MMA};" * math.ceil(scope.macs_per_score / 32)
        return f"top: NOP; {loops}{mmas}{'MUFU.EX2;' * exponentials} @P0 BRA >top; EXIT"
    if case.op == "gated_dual_proj":
        return f"tile: NOP; slice: {f'{MMA};' * 128} @P0 BRA >slice; @P1 BRA >tile; EXIT"
    return f"NOP; {loops}{f'{MMA};' * ((scope.warp_macs + scope.spare_macs) // 1024)} EXIT"


class TestVerdict:
    @pytest.fixture
    def run_on(self, tmp_path):
        """Run the benchmark on libraries that are listings, with `cat` standing for cuobjdump."""

        def run(*arguments, exponentials=0, query_pass=0, layer_norm_stack=0):
            extra_exponentials = {"AttentionKernel": exponentials, "QueryPassKernel": query_pass}
            kernels = {
                name_of(case): listing_of(case, extra_exponentials.get(case.template, 0))
                for case in CASES
                if case.is_headline
            }
            stacks = dict.fromkeys(kernels, 0) | {"layer_norm": layer_norm_stack}
            usage = [f"Function {f}:\nREG:9 STACK:{n} SHARED:0 LOCAL:0" for f, n in stacks.items()]
            code = {f: assemble(source)[0] for f, source in kernels.items()}
            for cc in (70, 75):
                library = tmp_path / f"sm{cc}" / "liblegacy_kernels.so"
                library.parent.mkdir(exist_ok=True)
                library.write_text("\n".join([f"arch = sm_{cc}", *usage]))
                for f, listing in code.items():
                    Path(f"{library}.{f}").write_text(f"arch = sm_{cc}\nFunction : {f}\n{listing}")
            tool = tmp_path / "cuobjdump"
            # The arguments are `-res-usage LIBRARY` or `-sass -fun FUNCTION LIBRARY`.
            tool.write_text('#!/bin/sh\nif [ $# = 2 ]; then cat "$2"; else cat "$4.$3"; fi\n')
            tool.chmod(0o755)
            return run_benchmark("--kernels", str(tmp_path), *arguments, CUOBJDUMP=str(tool))

        return run

    def test_kernels_at_the_floor_pass(self, run_on):
        result = run_on()
        assert (result.returncode, result.stderr) == (0, "")
        assert re.search(
            r"attention +32 +sm_75 .* 128.0 +tensor .* 320.0 +135.0 +128.0", result.stdout
        )
        assert "not a speed-up" in result.stdout

    def test_the_bounds_of_an_ops_kernels_add_up(self, run_on):
        # Each is 256, on different resources. The busiest resource of the two together has 448.
        result = run_on("--json", query_pass=4)
        assert "attention_bwd 32 on sm_75 needs 512.00 cycles; its target is 480" in result.stderr
        rows = json.loads(result.stdout)
        (row,) = [each for each in rows if (each["op"], each["cc"]) == ("attention_bwd", 75)]
        assert (row["cycles"], row["limit"]) == (512, "tensor+xu")
        assert row["resource_cycles"]["tensor"] == 448
        assert [each["cycles"] for each in row["kernels"]] == [256, 256]

    def test_a_slow_kernel_fails(self, run_on):
        # Five exponentials for 32 scores come to 320 cycles, which is PyPI's figure for sm_75.
        assert "not under PyPI's 320.00" in run_on(exponentials=5).stderr
        result = run_on(exponentials=4)
        assert result.returncode == 1
        assert "attention 32 on sm_70 needs 256.00 cycles" in result.stderr
        assert "attention 32 on sm_75 needs 256.00 cycles; its target is 135" in result.stderr

    def test_too_much_code_fails(self, run_on):
        result = run_on(exponentials=2600)
        assert re.search(r"attention 32 on sm_75 runs through \d+ bytes; its limit", result.stderr)

    def test_a_spill_fails_even_in_a_kernel_without_a_row(self, run_on):
        result = run_on(layer_norm_stack=16)
        assert result.returncode == 1
        assert "layer_norm spills 16 bytes on sm_75" in result.stderr

    def test_a_missing_kernel_is_an_error(self, run_on):
        result = run_on("--all")
        assert result.returncode == 2
        assert "attention 16 on sm_70: expected one AttentionKernel" in result.stderr

    def test_explain(self, run_on):
        output = run_on("--explain", "gated_dual_proj", "128", "75").stdout
        assert re.search(rf"{MMA} +512 +tensor +2.000", output)
        assert re.search(r"0010 loop +4 +129", output)


def test_rows_for_the_installed_libraries():
    result = run_benchmark("--json", "--all")
    # The verdict is a count of instructions and spills, not a time.
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)
    sizes = {"attention": (8, 32), "attention_odd_length": (8, 32), "gated_dual_proj": (128,)}
    expected = {(op, size, cc) for op in sizes for size in sizes[op] for cc in (70, 75)}
    keys = [(row["op"], row["size"], row["cc"]) for row in rows]
    assert len(keys) == len(set(keys)) and expected <= set(keys)
    for row in rows:
        assert row["library"] == legacy_kernels.library_path("attention", row["cc"])
        assert row["function"].encode() in Path(row["library"]).read_bytes()
        assert f"Sm{row['cc']}" in row["function"]
        bounds = [each["resource_cycles"][each["limit"]] for each in row["kernels"] or [row]]
        assert row["cycles"] == sum(bounds) > 0
        assert 0 < row["registers"] <= 255
        assert row["spill_bytes"] == 0


def test_whole_blocks_leave_few_warps_idle():
    result = run_benchmark("--lengths")
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [line.split() for line in result.stdout.splitlines() if "sm_75" in line]
    cycles = {int(length): float(each) for dim, length, *_, each, _ in rows if dim == "32"}
    assert cycles[100] > cycles[261] > cycles[384] > 128


def test_a_block_runs_through_its_masks_but_not_its_rare_arms():
    source = f"""
        NOP; @P0 BRA >top; LDG.E.U16
        top: {MMA}; MUFU.EX2; @P1 BRA >latch; FSEL; FSEL
        latch: @P2 BRA >top; @P3 BRA >end; MUFU.LG2
        end: EXIT"""
    block = block_cost(analyse(code_of(source)), 1, 75)
    assert (block.code_bytes, block.outside_instructions) == (10 * 16, 4)
    assert block.cycles(3) == 4 * 0.25 + 3 * 2
