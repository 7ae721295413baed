"""`legacy-kernels plan` and `legacy_kernels.plan`, as a user meets them."""

import dataclasses
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from legacy_kernels import Residency, cli, plan
from legacy_kernels.hardware import gpus
from mock_driver import T4, V100, install_driver


@pytest.fixture
def run(capsys):
    def run(line):
        try:
            status = cli.main(["plan", *line.split()])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_the_report_leads_with_the_answer_and_fits_a_screen(run):
    status, text, errors = run("--gpu t4 --length 900 --client older")
    report, lines = plan("t4", length=900, client="older"), text.splitlines()
    assert (status, errors) == (0, "")
    assert re.match(
        r"Fits: with legacy-kernels fold, 900 residues need an estimated [\d.]+ GiB", lines[0]
    )
    longest = (
        f"{report.max_length:,} residues with .* {report.without_kernels.max_length:,} without"
    )
    assert f"{report.with_fold.max_length:,} residues" in lines[1]
    assert re.search(longest, lines[2])
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    assert text.count("*") == 3  # the key, and each way's peak


def test_json_is_the_record_and_needs_no_jax():
    script = (
        "import sys; from legacy_kernels import cli; "
        "cli.main('plan --gpu v100-32gb --length 900 --json'.split()); "
        "assert 'jax' not in sys.modules"
    )
    found = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    report = plan("v100-32gb", length=900)
    assert found == json.loads(json.dumps(report.as_json()))
    assert (found["fits"], found["peak_bytes"]) == (True, report.with_kernels.peak_bytes)
    assert found["max_length"] == report.with_kernels.max_length
    assert "estimate" in found["provenance"]
    assert isinstance(report, Residency)
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.fits = False


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("--multimer", {"model": "multimer"}),
        ("--model multimer --client newer", {"model": "multimer", "client": "newer"}),
        ("--templates --num-models 2", {"templates": True, "models": 2}),
        ("--max-msa 64:100", {"msa_depth": 64, "extra_msa_depth": 100}),
        ("--msa-depth 64 --extra-msa-depth 100", {"msa_depth": 64, "extra_msa_depth": 100}),
        ("--max-seq 64", {"msa_depth": np.int64(64)}),
        ("--memory 7.5", {"memory": 7.5}),
        ("--memory 12GB", {"memory": 12}),
        ("--memory 8192MiB", {"memory": 8}),
    ],
)
def test_options(run, line, arguments):
    found = json.loads(run(f"--gpu t4 --length 900 --json {line}")[1])
    assert found == json.loads(json.dumps(plan("t4", length=900, **arguments).as_json()))
    assert found["max_length"] != plan("t4", length=900).max_length


@pytest.mark.parametrize("length", [2150, 2300, 2480])
def test_the_hinted_flags_make_it_fit(run, length):
    line = f"--gpu t4 --client older --length {length}"
    options = re.findall(r"should fit with colabfold_batch (.*)\.", run(line)[1])
    assert options
    for flags in ("", *options):
        assert json.loads(run(f"{line} {flags} --json")[1])["fits"] == bool(flags)


@pytest.mark.parametrize(("line", "ways"), [("--length 4000", 2), ("--length 6500 --gpus 2", 1)])
def test_the_flags_hinted_for_fold_make_it_fit(run, line, ways):
    status, text, _ = run(f"--gpu t4 {line}")
    assert (status, text.partition(":")[0]) == (0, "Does not fit")
    options = re.findall(r"should fit with legacy-kernels fold (.*)\.", text)
    assert len(options) == ways
    for flags in options:
        assert run(f"--gpu t4 {line} {flags}")[1].startswith("Fits")


def test_strips_come_in_only_as_needed_and_up_to_the_longest_length():
    longest = plan("t4", length=1).with_fold.max_length
    reports = [plan("t4", length=n) for n in (1900, 2400, 3600, longest, longest + 1)]
    assert [each.strips for each in reports[:3]] == [1, 2, 4]
    assert [each.with_fold.fits for each in reports] == [True] * 4 + [False]
    record = reports[0].as_json()
    assert record["with_fold"].keys() == record["with_kernels"].keys()


def queries_in(run, path, options=""):
    status, text, errors = run(f"{path} --gpu t4 --json {options}")
    assert status == 0, errors
    return [
        (x["name"], x["chains"], x["sequences"], *list(x["job"].values())[:4])
        for x in json.loads(text)["queries"]
    ]


def test_each_query_of_a_file_gets_a_row(run, tmp_path):
    (fasta := tmp_path / "a.fasta").write_text(
        f">short\nmkt\nAY\n>long\n{'A' * 2000}:{'G' * 2500}\n"
    )
    (table := tmp_path / "a.csv").write_text(
        f"id,sequence\nshort,MKTAY\nlong,{'A' * 2000}:{'G' * 2500}"
    )
    expected = [
        ("short", 1, None, 5, "multimer", 508, 2048),
        ("long", 2, None, 4500, "multimer", 508, 2048),
    ]
    assert queries_in(run, fasta) == queries_in(run, table) == expected
    assert queries_in(run, fasta, "--model-type alphafold2_multimer_v2")[0][-2:] == (252, 1152)
    text = run(f"{fasta} --gpu t4")[1]
    assert text.startswith("1 of 2 fit with legacy-kernels fold on t4")
    assert "long: It should fit with legacy-kernels fold --gpus 2." in text


def test_an_alignment_gives_its_copies_and_its_depth(run, tmp_path):
    rows = ">101\nMKTAY\n>a\nMKTAW\n>same\nMKTAW\n>b\nM-TggAW\n"
    (tmp_path / "one.a3m").write_text(rows)
    (tmp_path / "three.a3m").write_text(f"#5\t3\n{rows}")
    assert queries_in(run, tmp_path / "one.a3m") == [("one", 1, 4, 5, "monomer", 4, 1)]
    assert queries_in(run, tmp_path / "one.a3m", "--max-seq 2")[0][-2:] == (2, 2)
    assert queries_in(run, tmp_path / "three.a3m")[0][:5] == ("three", 3, 4, 15, "multimer")
    # In a batch ColabFold pads every alignment to the full depth.
    assert {row[-2:] for row in queries_in(run, tmp_path)} == {(508, 2048)}
    (tmp_path / "one.a3m").write_text(f"{rows}>ragged\nMKT\n")
    status, _, errors = run(f"{tmp_path / 'one.a3m'} --gpu t4")
    assert (status, "rows differ in length" in errors) == (2, True)


def test_a_reader_that_leaves_early_gets_no_traceback():
    command = [sys.executable, "-m", "legacy_kernels", "plan", "--gpu", "t4", "--length", "900"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_hopeless_cases_are_answered_too():
    assert "Neither" in plan("t4", length=100_000).hints[-2]
    assert plan("t4", length=10, memory=0.5).max_length == 0


def test_more_memory_folds_longer_proteins():
    names = ["rtx2080ti", "t4", "v100-16gb", "v100-32gb"]
    lengths = [plan(name, length=1).max_length for name in names]
    assert lengths == sorted(set(lengths))


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("Tesla T4", "t4"),
        ("Tesla V100-SXM2-32GB", "v100-32gb"),
        ("NVIDIA GeForce RTX 2080 Ti", "rtx2080ti"),
        *((name.upper(), name) for name in gpus.NAMES),
    ],
)
def test_cards_are_known_by_nvidias_names(spelling, name):
    assert gpus.named(spelling).name == name


@pytest.mark.parametrize(
    ("name", "capability", "gib"),
    [
        ("Tesla V100S-PCIE-32GB", 70, 32),
        ("Tesla V100-SXM3-32GB-H", 70, 32),
        ("Tesla V100-FHHL-16GB", 70, 16),
        ("Tesla PG503-216", 70, 32),
        ("Quadro GV100", 70, 32),
        ("NVIDIA TITAN V", 70, 12),
        ("GRID V100DX-8Q", 70, 8),
        ("NVIDIA T4G", 75, 15),
        ("NVIDIA GeForce RTX 2070 SUPER", 75, 8),
        ("NVIDIA GeForce RTX 2080 with Max-Q Design", 75, 8),
        ("Quadro RTX 3000", 75, 6),
        ("NVIDIA GeForce GTX 1660 Ti", 75, 6),
        ("NVIDIA T1000 8GB", 75, 8),
    ],
)
def test_any_volta_or_turing_is_known_as_nvidia_smi_prints_it(name, capability, gib):
    card = gpus.named(name)
    assert (card.capability, round(card.memory_bytes / 2**30)) == (capability, gib)


def test_the_newer_client_has_only_jaxs_default_pool():
    assert 1500 <= plan("t4", length=1, client="newer").max_length <= 1580


def test_the_default_is_the_first_card_present(monkeypatch):
    install_driver(monkeypatch, V100, T4)
    report = plan(length=900)
    assert report.gpu == gpus.Gpu("Tesla V100-SXM2-16GB", 70, 16144 << 20)
    assert all("Sm70" in kernel.function for kernel in report.kernels)


@pytest.mark.parametrize(
    ("cards", "reason"),
    [([], "no NVIDIA card was found"), (["NVIDIA A100,80,40000"], "NVIDIA A100, is sm_80")],
)
def test_without_a_suitable_card_one_must_be_named(run, monkeypatch, cards, reason):
    install_driver(monkeypatch, *cards)
    status, text, errors = run("--length 900")
    assert (status, text, errors.count("\n")) == (2, "", 1)
    assert reason in errors
    assert "v100-16gb" in errors


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--gpu a100", "gpu is 'a100', expected one of t4, "),
        ("--gpu v100", "expected one of v100-16gb, v100-32gb\n"),
        ("--length 0", "length is 0, expected a whole number from 1 to 100,000"),
        ("--length -5", "length is -5"),
        ("--length 1000000000", "length is 1000000000"),
        ("--length 9.5", "--length"),
        ("--msa-depth 0", "MSA depth is 0"),
        ("--msa-depth 4 --templates", "from 5 to"),
        ("--extra-msa-depth -1", "extra MSA depth is -1"),
        ("--max-msa 512", "such as 512:1024"),
        ("--max-msa 5:5 --max-seq 5", "both depths"),
        ("--memory 0", "memory is 0.0"),
        ("--memory nan", "expected GiB"),
        ("--memory 16000000000", "at most 4096 GiB"),
        ("--gpus 0", "gpus is 0"),
        ("query.fasta", "not allowed with"),
        ("--num-models 6", "models is 6"),
        ("--client 3", "--client"),
    ],
)
def test_senseless_options_get_one_line(run, line, reason):
    status, text, errors = run(f"--gpu t4 --length 900 {line}")
    assert (status, text, errors.count("\n")) == (2, "", 1)
    assert errors.startswith("legacy-kernels plan: ")
    assert reason in errors


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("length", value) for value in (900.0, "900", True, None)),
        *(("memory", value) for value in (float("nan"), float("inf"), -1, "16")),
        *(("gpu", value) for value in (75, "")),
        ("model", "dimer"),
        ("client", "oldest"),
        ("templates", "no"),
    ],
)
def test_senseless_arguments_raise(name, value):
    with pytest.raises(ValueError, match=f"^{name} is .*, expected"):
        plan(**{"gpu": "t4", "length": 900, name: value})
