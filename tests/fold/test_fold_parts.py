"""What of `legacy-kernels fold` needs no model: routes, input, recycling and clustering."""

import contextlib
import importlib.metadata
import os
import types
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from alphafold.model import config, model
from alphafold.model.tf import np_backend
from colabfold.input import get_queries
from scipy.spatial.transform import Rotation

from legacy_kernels import cli, ffi, registration
from legacy_kernels.alphafold import clustering, hook, recycling
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.commands.fold import queries, route
from legacy_kernels.commands.fold.runner import Runner, rmsd

with mock.patch.dict(os.environ):  # It would turn unified memory on for every other test.
    from colabfold import batch

    from legacy_kernels.commands.fold.batch import _Files


@pytest.fixture
def fold_on(monkeypatch, tmp_path, caplog):
    """Run the command on a stand-in for a card. Return its line, and what it asked of ColabFold."""

    def run(name, capability, *options):
        card = mock.Mock(device_kind=name, compute_capability=capability, id=0, memory_stats=dict)
        asked = {}

        def accelerate(cc):
            asked["cc"] = cc
            return contextlib.nullcontext()

        monkeypatch.setattr(jax, "local_devices", lambda: [card])
        monkeypatch.setattr(registration, "cuda_devices", lambda: [card])
        monkeypatch.setattr(route, "turn_compile_cache_on", lambda: None)
        monkeypatch.setattr(hook, "accelerate", accelerate)
        monkeypatch.setattr(batch, "setup_logging", lambda *_, **__: None)
        monkeypatch.setattr(batch, "run", lambda **options: asked.update(options))
        (source := tmp_path / "query.a3m").write_text(">query\nMKTAY\n")
        with caplog.at_level("INFO", "legacy_kernels"):
            assert cli.main(["fold", str(source), str(tmp_path), "--msa-only", *options]) == 0
        return caplog.messages[0], (asked.get("cc"), asked["use_fast_kernels"])

    return run


@pytest.mark.parametrize(
    ("card", "options", "words", "cc_and_flag"),
    [
        (("Tesla T4", "7.5"), [], "on, with sm_75 kernels on GPU 0 (Tesla T4", (75, False)),
        (("Tesla V100", "7.0"), ["--use-fast-kernels"], "on, with sm_70", (70, False)),
        (("A100", "8.0"), [], "its own Pallas kernels", (None, True)),
        (("A100", "8.0"), ["--no-use-fast-kernels"], "its default path", (None, False)),
        (("A100", "8.0"), ["--cc", "7.5"], "on, with sm_75", (75, False)),
        (("Tesla P100", "6.0"), [], "the Tesla P100 (sm_60) has no tensor cores", (None, False)),
        (("GeForce GTX 1660 Ti", "7.5"), [], "has no tensor cores", (None, False)),
    ],
)
def test_the_card_decides_the_route(fold_on, card, options, words, cc_and_flag):
    line, asked = fold_on(*card, *options)
    assert words in line
    assert asked == cc_and_flag


def test_another_colabfold_is_refused(monkeypatch, capsys):
    found = [types.SimpleNamespace(version="1.5.5")]
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: found)
    assert cli.main(["fold", "query.a3m", "results"]) == 2
    assert "colabfold is 1.5.5" in capsys.readouterr().err


@pytest.mark.parametrize(
    "chosen", [{"jax_compilation_cache_dir": "/theirs"}, {"jax_enable_compilation_cache": False}]
)
def test_the_users_choice_of_cache_stands(monkeypatch, tmp_path, chosen):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    values = jax.config.values | chosen
    monkeypatch.setattr(type(jax.config), "values", values)
    route.turn_compile_cache_on()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.fasta", ">a\nMKT AY\n", "'a' has ' ' at position 4"),
        ("a.fasta", ">a\nMKTAY*\n", "'a' has '\\*' at position 6"),
        ("a.fasta", ">a\nMKT:\n", "'a' has an empty sequence or chain"),
        ("a.fasta", "MKTAY\n", "starts with 'MKTAY', expected >NAME"),
        ("a.fasta", "\ufeff>a\nMKTAY\n", "starts with a byte-order mark"),
        ("a.fasta", "\n", "holds no sequence"),
        ("a.fasta", ">a\nMKT\n>a\nAY\n", "2 queries would be saved as 'a'"),
        ("a.csv", "id;sequence\na;MKTAY\n", "starts with 'id;sequence', expected 'id,sequence'"),
        ("a.csv", "id,sequence\na,MKTAY\n,\n", "a row has an empty cell"),
        ("a.csv", "id,sequence,a3mpath\na,MKTAY,a.a3m\n", "has the column a3mpath"),
        ("a.fasta", ">\nMKTAY\n", "a query has no id"),
        ("a.csv", "id,sequence\n,MKTAY\n", "a query has no id"),
        ("a.txt", ">a\nMKTAY\n", "ends in '.txt', expected .fasta"),
    ],
)
def test_input_that_would_be_misread_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        queries.require_distinct_names(queries.read(get_queries, tmp_path / name, "none")[0])


@pytest.mark.parametrize(
    ("text", "message"), [(">a\nMKT\n>b\nAY\n", "holds several"), ("", "holds no sequence")]
)
def test_a_folder_loses_no_query(tmp_path, text, message):
    (tmp_path / "a.fasta").write_text(">a\nMKTAY\n")
    (tmp_path / "b.FASTA").write_text(text)
    with pytest.raises(ValueError, match=f"b.FASTA {message}"):
        queries.read(get_queries, tmp_path, "none")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gpus 0", "expected all or 1 to 16, got '0'"),
        ("--gpus 2", "--gpus is 2, but JAX has only 1: Tesla T4"),
        ("--gpus all --emulator", "expected a number of cards"),
        ("--memory 0", "memory is 0.0"),
        ("--cc 99", "capability 99"),
    ],
)
def test_cards_that_are_not_there_are_refused(fold_on, capsys, options, message):
    with pytest.raises((AssertionError, SystemExit), match="2"):
        fold_on("Tesla T4", "7.5", *options.split())
    assert message in capsys.readouterr().err


def test_lower_case_in_a_folder_is_read_as_in_a_file(tmp_path):
    (tmp_path / "a.fasta").write_text(">a\nmktay\n")
    in_folder, alone = (
        queries.read(get_queries, x, "none") for x in (tmp_path, tmp_path / "a.fasta")
    )
    assert in_folder == alone == ([("a", "MKTAY", None, None)], False)


def toy_pass(gain, key, features):
    """Depends on all that a pass is given, and settles as it is recycled."""
    prev = jax.tree.map(jnp.float32, features["prev"])
    step = features["aatype"].mean() + jax.random.uniform(key) / 100
    positions = gain * (prev["prev_pos"] / 2 + step)
    return {
        "prev": {name: x / 3 + step for name, x in prev.items()} | {"prev_pos": positions},
        "structure_module": {"final_atom_positions": positions},
        "plddt": prev["prev_pair"].mean((1, 2)),
        "aligned_confidence_probs": prev["prev_pair"],
        "ranking_confidence": positions.mean(),
        "tol": jnp.abs(positions - prev["prev_pos"]).mean(),
    }


def toy_prediction(settings, features, outputs, functions=(toy_pass,), callback=None):
    paths = [recycling.Pass(each, outputs, {}, contextlib.nullcontext) for each in functions]
    return recycling.predict(settings, 1.0, features, 7, paths, outputs, callback)


def toy_case(preset, **changes):
    settings = config.model_config(preset)
    settings.model.update({"stop_at_score": 100.0, "recycle_early_stop_tolerance": 0.0} | changes)
    settings.model.num_recycle = 5
    if "multimer" in preset:
        return settings, {"aatype": np.ones(4), "all_atom_positions": np.ones((4, 37, 3))}
    settings.data.eval.num_ensemble = 2
    return settings, {"aatype": 1 + np.arange(48.0).reshape(12, 4) / 1000}


@pytest.mark.parametrize("preset", ["model_3_ptm", "model_3_multimer_v3"])
@pytest.mark.parametrize(
    "stop", [{}, {"stop_at_score": 1.6}, {"recycle_early_stop_tolerance": 0.2}]
)
def test_recycling_is_the_clients(preset, stop):
    settings, features = toy_case(preset, **stop)
    client = model.RunModel(settings, 1.0)
    client.apply = jax.jit(toy_pass)
    expected, recycles = client.predict(features, 7, return_representations=True)
    found = toy_prediction(settings, features, recycling.Outputs(True, True))
    assert (recycles < 5) == bool(stop)
    assert found.passes == recycles + 1
    np.testing.assert_equal(found.result, expected)


def test_only_scores_come_back_before_the_last_pass():
    seen = []
    outputs = recycling.Outputs(representations=True)
    toy_prediction(*toy_case("model_3_ptm"), outputs, callback=lambda x, _: seen.append(x))
    assert [set(each) for each in seen[:-1]] == [{"ranking_confidence", "tol"}] * 5
    assert "aligned_confidence_probs" not in seen[-1]
    assert set(seen[-1]["representations"]) == {"single"}


def test_a_pass_that_is_finite_on_no_path_is_an_error():
    functions = [lambda _, *rest: toy_pass(np.nan, *rest)] * 2
    with pytest.raises(FloatingPointError, match="recycle 0 is not finite"):
        toy_prediction(*toy_case("model_3_ptm"), recycling.Outputs(), functions)


def toy_runner(outcomes, room=None):
    """Each trace takes the next outcome: an error to raise, or a gain. Return the forms tried."""
    settings, features = toy_case("model_3_multimer_v3")
    tried, outcomes = [], iter(outcomes)

    def apply(_, *rest):
        tried.append(getattr(hook._given_layout.get(), "strips", "default"))
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return toy_pass(outcome, *rest)

    def run_model(_):
        return types.SimpleNamespace(apply=apply, process_features=None)

    ours = run_model, recycling.Outputs(), None, Layout(ffi.Target(75)), room
    runner = Runner(*ours, settings, 1.0, jit_kwargs={})
    runner.predict(features | {"msa": np.ones((3, 4))}, 7, False, None)
    return tried


def test_after_running_out_of_memory_a_leaner_form_is_tried():
    full = RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
    assert toy_runner([1.0], room=2**34) == [1]
    assert toy_runner([full, full, 1.0]) == [1, 2, 4]
    with pytest.raises(RuntimeError, match="RESOURCE_EXHAUSTED"):
        toy_runner([full] * 5)
    with pytest.raises(RuntimeError, match="another"):
        toy_runner([RuntimeError("another cause")])


def test_a_lean_pass_that_is_not_finite_starts_again_on_the_default_path():
    assert toy_runner([MemoryError(), np.nan, 1.0]) == [1, 2, "default"]
    with pytest.raises(FloatingPointError, match="default path has no room"):
        toy_runner([np.nan, ValueError("CUDA_ERROR_OUT_OF_MEMORY")])


def test_a_recycle_that_is_saved_twice_is_listed_once(tmp_path):
    files = _Files("query", tmp_path)
    files.set_tag("model_1")
    paths = [files.get("unrelaxed", ending) for ending in ("r0.pdb", "r0.pdb", "pdb")]
    assert [path for *_, path in files.files["model_1"]] == paths[1:]


def test_clusters_are_the_clients_without_an_int8_product():
    random = np.random.default_rng(0)
    # Past 2,048 agreements float16 cannot count. Near copies tie, or differ by one.
    letters = np.where(
        random.random((4400, 2600)) < 1e-3, random.integers(23, size=(4400, 2600)), 3
    )
    mask = np.float32(random.random(letters.shape) < 0.9995)
    arguments = letters[:9], mask[:9], letters[9:], mask[9:]
    expected = np_backend._jit_cluster_assign(*arguments)
    assert len(np.unique(expected)) > 3
    np.testing.assert_array_equal(clustering.nearest_clusters(*arguments), expected)
    assert "xi8>" not in clustering.nearest_clusters.lower(*arguments).as_text()


def test_rmsd_is_taken_after_superposition():
    points = np.array([[3.0, 0, 0], [-3, 0, 0], [0, 4, 0], [0, -4, 0]])
    moved = Rotation.from_rotvec([1, 2, 3]).apply(2 * points) + 7
    assert rmsd(points, moved) == pytest.approx(np.sqrt(12.5))
