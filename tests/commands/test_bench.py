"""The benchmark's plumbing, on the emulator. A made-up timer stands in for every time."""

import dataclasses
import json
import math
import sys
import types
import zipfile

import jax
import numpy as np
import pytest

from client import traced
from legacy_kernels import cli, plans, registration, registry
from legacy_kernels.check.backend import Backend
from legacy_kernels.commands.bench import command, contenders, measure, run
from legacy_kernels.commands.bench.contenders import Contender, Incumbent, Unavailable
from legacy_kernels.commands.bench.inputs import Inputs
from legacy_kernels.commands.bench.program import Program
from legacy_kernels.commands.bench.timing import Timing, time_calls
from legacy_kernels.ffi import OPS
from legacy_kernels.ffi.benchmark import Case, Sizes

TINY = Sizes(length=8, sequences=5, extra_sequences=4)
EMULATED = Backend(75)


def fake_timer(program):
    # A second run shows that donated results can be used again.
    program.enqueue()
    program.wait()
    return Timing(4.0, (3.0, 5.0), [2.0, 4.0, 6.0], host_bound=False)


def benchmark(folder, ops, **settings):
    paths = {"json_path": folder / "bench.json", "plot_path": folder / "bench.png"}
    settings = run.Settings(run.schedule(ops, [TINY]), fake_timer, most_sets=2, **paths, **settings)
    return run.run_benchmark(EMULATED, settings), json.loads(paths["json_path"].read_text())


def statuses(result):
    return {name: outcome["status"] for name, outcome in result["outcomes"].items()}


def on_card(cc, capability):
    return Backend(cc, types.SimpleNamespace(compute_capability=capability))


def first_inputs(op):
    return Inputs(OPS[op].benchmarks(TINY)[0], EMULATED.device)


@pytest.fixture(autouse=True)
def samples_smaller_than_the_tiny_cases(monkeypatch):
    sample = Case.sample.fget
    smaller = lambda case: sample(dataclasses.replace(case, most_sampled=min(case.most_sampled, 6)))  # noqa: E731
    monkeypatch.setattr(Case, "sample", property(smaller))


@pytest.fixture
def without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)


@pytest.fixture
def wheel(tmp_path):
    """Laid out like the incumbent's, with our library, which exports the same symbols."""
    path = tmp_path / "other.whl"
    with zipfile.ZipFile(path, "w") as archive:
        library = registry.library_path("attention", 75)
        archive.write(library, "colabfold_legacy_kernels/kernels/sm75/libother.so")
    return path


@pytest.mark.parametrize("op", OPS)
def test_our_kernel_and_xla_are_right_on_every_case(op, tmp_path, without_matplotlib):
    passed, document = benchmark(tmp_path, [op])
    assert len(document["results"]) == len(OPS[op].benchmarks(TINY))
    for result in document["results"]:
        assert statuses(result)["ours"] == statuses(result)["XLA"] == "timed", result
        assert 0 < result["outcomes"]["XLA"]["error"] < 4e-3
    assert passed


@pytest.mark.parametrize("op", registry.COLABFOLD_OPS)
def test_full_sized_cases_are_alphafolds_calls(op):
    shapes_of = lambda *arrays: tuple(each.shape for each in arrays)  # noqa: E731
    real = {
        (shapes_of(*[*call.operands.values()][:2], *call.results), call.kernel): call
        for job in traced.JOBS
        if job.length == 261
        for call in traced.calls_of(job)
    }
    length = 261 if op in ("layer_norm", "gated_dual_proj") else 264  # The newer client pads.
    case = OPS[op].benchmarks(Sizes(length))[-1 if op == "attention" else 0]
    inputs = Inputs(case, EMULATED.device)
    call = inputs.call
    operands = jax.eval_shape(lambda: inputs.draw(0))
    assert plans.for_call(op, 70, operands, call.results, call.attributes, call.aliases)
    if op != "attention_bwd":  # Inference has none.
        same = real[shapes_of(*operands[:2], *call.results), op]
        arrays = [*same.operands.values(), *same.results]
        assert inputs.flops == same.work.flops
        moved = sum(math.prod(each.shape) * each.dtype.itemsize for each in arrays)
        assert inputs.least_bytes == pytest.approx(moved, rel=1e-2)


def test_the_report_has_rates_and_memory(tmp_path, capsys, without_matplotlib):
    _, document = benchmark(tmp_path, ["output_projection"])
    ours = document["results"][0]["outcomes"]["ours"]
    array, parameters = 64 * 128 * 2, (128 * 128 + 128 + 1) * 2
    assert ours["tflops"] == pytest.approx(2 * 64 * 128 * 128 / 4e-6 / 1e12)
    assert ours["gb_per_s"] == pytest.approx((3 * array + parameters) / 4e-6 / 1e9)
    assert 2 * array + parameters <= ours["peak_bytes"] < 3 * array + parameters
    printed = capsys.readouterr()
    assert "[1/2] output_projection" in printed.err
    assert "50.0%" in printed.out
    assert "matplotlib is not installed" in printed.out
    assert "emulator" in document["card"]


def test_the_plot_is_written(tmp_path):
    pytest.importorskip("matplotlib")
    benchmark(tmp_path, ["layer_norm"])
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")


def test_each_call_of_a_program_has_its_own_inputs():
    inputs = first_inputs("layer_norm")
    program = Program(contenders.kernel(EMULATED, inputs.call), inputs, 3, EMULATED.device)
    program.enqueue()
    for seed in range(3):
        assert inputs.accuracy(seed, program.results(seed)).passed
        assert not inputs.accuracy(seed + 1, program.results(seed)).passed


def test_a_contender_leaves_nothing_on_the_device():
    inputs = first_inputs("transition")
    before = len(jax.live_arrays())
    for name, entrant in ({"ours": contenders.kernel} | contenders.rivals("transition")).items():
        assert measure.attempt(name, entrant, EMULATED, inputs, fake_timer, 4).status == "timed"
        assert len(jax.live_arrays()) <= before


def test_a_copy_of_an_in_place_operand_is_noticed():
    inputs = first_inputs("output_projection")
    ours = contenders.kernel(EMULATED, inputs.call)
    # Reading the residual after the call forces XLA to save it.
    saves = dataclasses.replace(ours, function=lambda *each: [ours.function(*each)[0] - each[3]])
    outcome = measure.attempt("ours", lambda *_: saves, EMULATED, inputs, fake_timer, 2)
    assert (outcome.status, outcome.reason[:10]) == ("failed", "XLA copies")


def wrong_last_row(backend, call):
    right = backend.function(call)
    return Contender(lambda *operands: [right(*operands)[0].at[-1].set(0)])


def out_of_memory(backend, call):
    raise RuntimeError("RESOURCE_EXHAUSTED: out of memory\nand a long trace")


def test_a_rival_that_fails_or_is_wrong_is_not_timed_and_the_run_goes_on(
    tmp_path, monkeypatch, without_matplotlib
):
    rivals = contenders.rivals("layer_norm") | {"greedy": out_of_memory, "sloppy": wrong_last_row}
    monkeypatch.setattr(contenders, "rivals", lambda _: rivals)
    passed, document = benchmark(tmp_path, ["layer_norm"])
    expected = {"ours": "timed", "XLA": "timed", "greedy": "failed", "sloppy": "wrong"}
    assert [statuses(result) for result in document["results"]] == [expected] * 2
    assert document["results"][0]["outcomes"]["sloppy"]["timing"] is None
    assert passed


def test_a_wrong_kernel_fails_the_run(tmp_path, monkeypatch, without_matplotlib):
    monkeypatch.setattr(contenders, "kernel", wrong_last_row)
    assert not benchmark(tmp_path, ["layer_norm"])[0]


def test_no_case_starts_after_the_time_limit(tmp_path):
    passed, document = benchmark(tmp_path, ["layer_norm"], deadline=0)
    assert (passed, document["results"]) == (False, [])
    assert "time limit" in document["stopped"]


def test_every_op_has_a_turn_before_any_has_two():
    assert [op for op, _ in run.schedule(OPS, [TINY])[: len(OPS)]] == list(OPS)


@pytest.mark.parametrize("op", ["attention", "attention_packed", "attention_packed_trim"])
def test_cudnn_is_given_the_right_layouts(op, monkeypatch):
    attend = jax.nn.dot_product_attention

    def without_cudnn(*arrays, scale, implementation):
        assert implementation == "cudnn"
        return attend(*(each.astype(np.float32) for each in arrays), scale=scale)

    monkeypatch.setattr(jax.nn, "dot_product_attention", without_cudnn)
    for case in OPS[op].benchmarks(Sizes(8, 16, 4))[:2]:
        inputs = Inputs(case, EMULATED.device)
        contender = contenders.rivals(op)["cuDNN"](on_card(75, "9.0"), inputs.call)
        program = Program(contender, inputs, 2, EMULATED.device)
        program.enqueue()
        assert inputs.accuracy(1, program.results(1)).passed
    with pytest.raises(Unavailable, match="compute capability 8"):
        contenders.rivals(op)["cuDNN"](on_card(75, "7.5"), inputs.call)


def test_the_incumbent_is_launched_only_on_cards_that_it_has_code_for(wheel):
    incumbent, inputs = Incumbent(wheel, 75), first_inputs("transition")
    with pytest.raises(Unavailable, match="no PTX"):
        incumbent(on_card(75, "9.0"), inputs.call)
    contender = incumbent(on_card(75, "7.5"), inputs.call)
    traced = str(jax.make_jaxpr(contender.function)(*inputs.draw(0)))
    assert "VoltaTransition_incumbent" in traced
    assert contender.aliases == {0: 0}
    with pytest.raises(Unavailable, match="no VoltaWmma"):
        incumbent.handler("VoltaWmma")


def test_a_wheel_without_the_family_is_refused(wheel, tmp_path):
    with pytest.raises(ValueError, match="no libraries"):
        Incumbent(wheel, 70)
    with pytest.raises(ValueError, match="cannot read"):
        Incumbent(tmp_path / "absent.whl", 75)


class Queue:
    """A host and a device with made-up clocks. A run has ten calls."""

    calls = 10

    def __init__(self, dispatch, work):
        self.dispatch, self.work = dispatch, work
        self.now = self.busy_until = 0

    def enqueue(self):
        self.now += self.dispatch
        self.busy_until = max(self.busy_until, self.now) + self.work

    def wait(self):
        self.now = self.busy_until + 50e-6


@pytest.mark.parametrize(
    ("dispatch", "work", "microseconds", "host_bound"),
    [(200e-6, 500e-6, 50, False), (200e-6, 0.3, 30_000, False), (200e-6, 30e-6, 20, True)],
)
def test_dispatch_is_left_out_or_else_flagged(dispatch, work, microseconds, host_bound):
    queue = Queue(dispatch, work)
    timing = time_calls(queue, 5, clock=lambda: queue.now)
    assert timing.samples_us == pytest.approx([microseconds] * 5)
    assert timing.host_bound == host_bound


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no CUDA device"),
        (["--ops", "softmax"], "no op is named 'softmax'"),
        (["--length", "0"], "--length is 0"),
        (["--repeats", "1"], "--repeats is 1"),
        (["--time-limit", "nan"], "--time-limit is nan"),
        (["--cc", "volta"], "not a compute capability"),
    ],
)
def test_refusals_take_one_line_and_write_nothing(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(registration, "cuda_devices", list)
    assert cli.main(["bench", "--output", str(tmp_path), *arguments]) == 2
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert message in line
    assert not printed.out
    assert not list(tmp_path.iterdir())


def test_the_command_passes_its_options_on(tmp_path, monkeypatch, wheel, without_matplotlib):
    monkeypatch.setattr(registration, "cuda_devices", lambda: ["a card"])
    monkeypatch.setattr(command, "choose_backends", lambda cc: [Backend(cc)])
    monkeypatch.setattr(command, "time_calls", lambda program, repeats: fake_timer(program))
    arguments = ["--cc", "7.5", "--ops", "opm_update", "--length", "4", "--incumbent", str(wheel)]
    arguments.append("--no-rivals")
    assert cli.main(["bench", *arguments, "--output", str(tmp_path / "new")]) == 0
    (result,) = json.loads((tmp_path / "new" / "bench-cpu-sm75.json").read_text())["results"]
    assert result["shape"].startswith("B=4 D=4")
    assert statuses(result) == {"ours": "timed", "incumbent": "skipped"}
