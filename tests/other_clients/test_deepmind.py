"""DeepMind's AlphaFold 2.3 code, as AlphaPulldown ships it, against its own float32 path."""

import pickle
import sys

import jax
import numpy as np
import pytest
from alphafold.model import config, model

import deepmind_script
from legacy_kernels import cli, emulator, registry
from legacy_kernels.alphafold import draws
from legacy_kernels.alphafold.job import Job

LIMIT = 4e-3
RECYCLES = 1


def settings(name, bfloat16=False):
    whole = config.model_config(name)
    trunk = whole.model.embeddings_and_evoformer
    trunk.update(evoformer_num_block=1, extra_msa_stack_num_block=1)
    trunk.template.template_pair_stack.num_block = 1
    whole.model.num_recycle, whole.model.heads.structure_module.num_layer = RECYCLES, 2
    whole.model.global_config.update(subbatch_size=4096, zero_init=False)
    if "multimer" in name:
        trunk.update(num_msa=6, num_extra_msa=8)
        whole.model.global_config.bfloat16 = bfloat16
        whole.model.recycle_early_stop_tolerance = -1.0
    return whole


def case(name):
    kind = "multimer" if "multimer" in name else "monomer"
    job = Job(14, kind, 6 if kind == "multimer" else 10, 8, True, "older")
    features = draws.features(job, draws.Live(13, templates=2))
    del features["prev"]
    if kind == "monomer":
        features["asym_id"] = np.arange(14)[None] // 7  # which only ColabFold's monomer reads
        features = {name: np.repeat(x, RECYCLES + 1, 0) for name, x in features.items()}
    else:
        features["multichain_mask"] = np.ones((14, 14), int)  # AlphaPulldown's multimeric template
    shapes = jax.eval_shape(model.RunModel(settings(name)).init, draws.KEY, features)
    parameters = draws.parameters(shapes)
    # Recycling rebins distances, which any change of rounding may move across an edge.
    parameters["alphafold/alphafold_iteration/evoformer/prev_pos_linear"]["weights"] *= 0
    return parameters, features


@pytest.mark.parametrize(("name", "cc"), [("model_1_ptm", 70), ("model_1_multimer_v3", 75)])
def test_an_unmodified_script_runs_accelerated(tmp_path, monkeypatch, capsys, name, cc):
    parameters, features = case(name)
    expected = model.RunModel(settings(name), parameters).predict(features, random_seed=0)
    inputs, result = tmp_path / "inputs", tmp_path / "result"
    inputs.write_bytes(pickle.dumps((settings(name, bfloat16=True), parameters, features)))
    monkeypatch.setattr(sys, "path", list(sys.path))
    command = "run", "--emulator", "--cc", cc, deepmind_script.__file__, inputs, result
    with emulator.counting() as counted:
        assert cli.main(list(map(str, command))) == 0
    assert f"on, with sm_{cc} kernels" in capsys.readouterr().err
    assert counted.calls[registry.generation_symbol("trimul_update", cc)] >= 6 * (RECYCLES + 1)

    found = pickle.loads(result.read_bytes())
    forms = (
        jax.tree.map(lambda x: (np.shape(x), np.result_type(x)), each) for each in (found, expected)
    )
    assert next(forms) == next(forms)
    for head, axes in (("distogram", 2), ("predicted_aligned_error", 2), ("predicted_lddt", 1)):
        ours, right = (
            np.float64(x[head]["logits"] if isinstance(x[head], dict) else x[head])[
                (slice(13),) * axes
            ]
            for x in (found, expected)
        )
        print(head, np.linalg.norm(ours - right) / np.linalg.norm(right))
        assert np.linalg.norm(ours - right) <= LIMIT * np.linalg.norm(right), head
