"""The real `legacy-kernels fold`, from an alignment on disk to a structure, on the emulator."""

import json
import pickle
import re

import jax
import numpy as np
import pytest
from alphafold.common import protein, residue_constants

from folding import fold, write_alignment, write_weights
from legacy_kernels.ffi import accuracy

ONE_RECYCLE = ("--num-recycle", 1, "--recycle-early-stop-tolerance", 0)
NO_PLOTS = ("--skip-output", "plots")


def structure_of(path):
    found = protein.from_pdb_string(path.read_text())
    assert np.isfinite(found.atom_positions).all()
    assert np.ptp(found.atom_positions[:, 1], axis=0).min() > 1
    return "".join(residue_constants.restypes[each] for each in found.aatype), found.chain_index


def error(found, expected):
    return accuracy.measure([found], [np.float64(expected)]).error


@pytest.mark.colab
def test_a_monomer_gives_the_files_and_the_answer_of_colabfold_batch(tmp_path):
    source, data = tmp_path / "query.a3m", write_weights(tmp_path / "data", "monomer")
    query = write_alignment(source, [21], rows=30)
    options = "--data", data, "--max-msa", "12:18", "--save-all", "--save-recycles", *ONE_RECYCLE
    ours = fold(tmp_path / "ours", source, "--emulator", "--cc", 70, *options)
    assert ours.status == 0, ours.output
    assert "Evoformer is on, with sm_70 kernels on the emulator" in ours.output.split("\n")[0]
    assert "Warning" not in ours.output
    ours.assert_fused(70, passes=2)
    assert structure_of(ours.file("*rank_001*000.pdb"))[0] == query
    assert any((tmp_path / "ours/cache/legacy-kernels/jax").iterdir())

    stock = fold(tmp_path / "stock", source, *options, command=["colabfold_batch"])
    assert stock.status == 0, stock.output
    assert {x.name for x in ours.results.iterdir()} == {x.name for x in stock.results.iterdir()}
    for name in ("*000.pickle", "*r0.pickle"):
        found, expected = (pickle.loads(run.file(name).read_bytes()) for run in (ours, stock))
        forms = (jax.tree.map(lambda x: (x.shape, x.dtype), each) for each in (found, expected))
        assert next(forms) == next(forms)
    # The first pass, since recycling rebins distances. The difference is bfloat16's own error.
    for name, array in expected["representations"].items():
        assert error(found["representations"][name], array) < 2e-2


@pytest.mark.colab
def test_a_complex_is_folded_and_compared(tmp_path):
    source, data = tmp_path / "pair.a3m", write_weights(tmp_path / "data", "multimer")
    query = write_alignment(source, [11, 8], rows=20)
    options = "--max-msa", "8:12", "--calc-extra-ptm", "--save-pair-representations", *NO_PLOTS
    run = fold(tmp_path, source, "--emulator", "--compare", "--data", data, *options, *ONE_RECYCLE)
    assert run.status == 0, run.output
    # Of four blank templates one is embedded, and the comparison runs no kernel.
    run.assert_fused(75, passes=2, template_blocks=1)
    sequence, chains = structure_of(run.file("*.pdb"))
    assert (sequence, list(np.bincount(chains))) == (query, [11, 8])
    assert {"pae", "ptm", "iptm", "actifptm"} <= json.loads(run.file("*scores*").read_text()).keys()
    assert np.load(run.file("*pair_repr*")).shape == (19, 19, 128)
    fused, default = (
        np.float64(re.search(rf"^{path} +(\S+) +2 +(\S+) +(\S+)$", run.output, re.M).groups())
        for path in ("fused", "default")
    )
    assert fused[1:] == pytest.approx(default[1:], rel=0.1)
    assert float(re.search(r"CA RMSD (\S+) angstroms", run.output)[1]) > 0


@pytest.mark.colab
def test_two_cards_with_little_memory_give_what_one_does(tmp_path):
    source, data = tmp_path / "query.a3m", write_weights(tmp_path / "data", "monomer")
    query = write_alignment(source, [19], rows=12)
    options = "--emulator", "--data", data, "--max-msa", "6:6", "--save-pair-representations"
    options += "--save-recycles", "--save-all", *ONE_RECYCLE, *NO_PLOTS
    shared = fold(tmp_path / "two", source, "--gpus", 2, "--memory", "1MiB", *options)
    assert shared.status == 0, shared.output
    assert "2 cards share each fold" in shared.output.split("\n")[0]
    assert shared.output.index("query will not fit") < shared.output.index("Query 1/1")
    assert "Working in 16 strips" in shared.output
    assert "Warning" not in shared.output
    shared.assert_fused(75, passes=2 * 2)
    assert structure_of(shared.file("*rank_001*000.pdb"))[0] == query
    assert np.load(shared.file("*pair_repr*")).shape == (19, 19, 128)

    alone = fold(tmp_path / "one", source, *options)
    found, expected = (pickle.loads(run.file("*r0.pickle").read_bytes()) for run in (shared, alone))
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, expected)
    for name, array in expected["representations"].items():
        assert error(found["representations"][name], array) < 4e-3


def test_overflow_is_run_again_and_a_failed_query_loses_no_other(tmp_path):
    data = write_weights(tmp_path / "data", "monomer", {"left_single//weights": 1e7})
    queries = {
        name: write_alignment(tmp_path / f"queries/{name}.a3m", [length], rows=6)
        for name, length in (("first", 9), ("broken", 10), ("last", 12))
    }
    # As an interrupted --msa-only leaves it.
    (tmp_path / "results").mkdir()
    (tmp_path / "results/broken.pickle").write_bytes(pickle.dumps(queries)[:-5])
    options = "--data", data, "--max-msa", "4:4", "--num-recycle", 0, *NO_PLOTS
    run = fold(tmp_path, tmp_path / "queries", "--emulator", *options)
    assert run.status == 1, run.output
    run.assert_fused(75, passes=2)
    assert run.output.count("is run again on ColabFold's default bfloat16 path") == 2
    for name in ("first", "last"):
        assert structure_of(run.file(f"{name}*.pdb"))[0] == queries[name]
    assert re.match(
        "legacy-kernels fold: Could not .* broken: .*truncated", run.output.splitlines()[-1]
    )


def test_a_failed_prediction_names_its_cause(tmp_path):
    source, data = tmp_path / "query.a3m", write_weights(tmp_path / "data", "monomer")
    write_alignment(source, [9], rows=3)
    options = "--data", data, "--initial-guess", tmp_path / "absent.pdb", *NO_PLOTS
    run = fold(tmp_path, source, "--emulator", *options)
    assert run.status == 1
    assert re.search("Could not predict query. FileNotFoundError.*absent.pdb", run.output)
    assert "memory" not in run.output


def test_without_a_card_colabfold_runs_as_it_is(tmp_path):
    write_alignment(tmp_path / "query.a3m", [9], rows=3)
    run = fold(tmp_path, tmp_path / "query.a3m", "--msa-only", *NO_PLOTS)
    assert run.status == 0, run.output
    assert "the fused Evoformer is off, because JAX has no CUDA" in run.output.split("\n")[0]
    assert run.file("query.pickle")
