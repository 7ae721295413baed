"""Seeded parameters and features for AlphaFold2, whichever client runs it."""

import dataclasses
import math
import zlib
from typing import Any

import jax
import numpy as np

from legacy_kernels.alphafold.job import MSA_WIDTH, PAIR_WIDTH, TEMPLATES, Job

KEY = np.zeros(2, np.uint32)

_ATOMS = 37
_AMINO_ACIDS = 20


@dataclasses.dataclass(frozen=True)
class Live:
    """How much of each axis comes before the padding. None is all of it."""

    residues: int | None = None
    rows: int | None = None
    extra_rows: int | None = None
    templates: int | None = None


def parameters(shapes: Any) -> dict[str, dict[str, Any]]:
    """Return parameters with no zeros. AlphaFold's own start with every update switched off."""
    return {
        module: {name: _draw(module, name, array.shape) for name, array in arrays.items()}
        for module, arrays in shapes.items()
    }


def feature_shapes(job: Job) -> dict[str, Any]:
    """Return the abstract features of one pass."""
    length = job.length
    integers: dict[str, tuple[int, ...]]
    integers = dict.fromkeys(("aatype", "residue_index", "asym_id"), (length,))
    floats: dict[str, tuple[int, ...]] = {"seq_mask": (length,)}
    atoms = (TEMPLATES, length, _ATOMS)
    if job.templates:
        integers["template_aatype"], floats["template_all_atom_positions"] = atoms[:2], (*atoms, 3)
    if job.model == "multimer":
        msa = (job.msa_depth + job.extra_msa_depth, length)
        integers.update(entity_id=(length,), sym_id=(length,), msa=msa)
        floats.update(msa_mask=msa, deletion_matrix=msa, bert_mask=msa, cluster_bias_mask=msa[:1])
        floats.update(all_atom_positions=(length, _ATOMS, 3), template_all_atom_mask=atoms)
    else:
        msa, extra = (job.clusters, length), (job.extra_msa_depth, length)
        integers.update(extra_msa=extra, residx_atom37_to_atom14=(length, _ATOMS), seq_length=())
        floats.update(target_feat=(length, 22), msa_feat=(*msa, 49), msa_mask=msa)
        floats.update(extra_msa_mask=extra, extra_has_deletion=extra, extra_deletion_value=extra)
        floats.update(atom14_atom_exists=(length, 14), atom37_atom_exists=(length, _ATOMS))
        if job.templates:
            floats.update(template_mask=atoms[:1], template_all_atom_masks=atoms)
            floats.update(template_pseudo_beta=(*atoms[:2], 3), template_pseudo_beta_mask=atoms[:2])
    ensemble = (1,) if job.model == "monomer" else ()
    recycled = {"msa_first_row": (MSA_WIDTH,), "pair": (length, PAIR_WIDTH), "pos": (_ATOMS, 3)}
    array: Any = jax.ShapeDtypeStruct
    return {
        **{name: array(ensemble + shape, np.int32) for name, shape in integers.items()},
        **{name: array(ensemble + shape, np.float32) for name, shape in floats.items()},
        "prev": {
            f"prev_{name}": array((length, *shape), np.float16) for name, shape in recycled.items()
        },
    }


def features(job: Job, live: Live | None = None) -> dict[str, Any]:
    """Return the features of one pass, padded as ColabFold pads them. A multimer has two chains."""
    live = live or Live()
    random = generator("features")
    residues = np.arange(job.length)
    chain = (residues >= job.length // 2) * (job.model == "multimer")
    seq_mask = _leading(job.length, live.residues)
    rows, extra_rows, templates = (
        np.outer(_leading(total, count), seq_mask)
        for total, count in (
            (job.clusters, live.rows),
            (job.extra_msa_depth, live.extra_rows),
            (TEMPLATES, live.templates),
        )
    )
    # Templates have gaps, so masked keys also lie between live ones.
    covered = templates * (random.random(templates.shape) < 0.9)
    atoms = np.stack([chain_of_atoms(job.length, random) for _ in range(TEMPLATES + 1)])
    given = {
        "residue_index": residues,
        "asym_id": chain,
        "entity_id": chain,
        "sym_id": 0,
        "seq_mask": seq_mask,
        "msa_mask": np.concatenate([rows, extra_rows]) if job.model == "multimer" else rows,
        "extra_msa_mask": extra_rows,
        "cluster_bias_mask": _leading(job.clusters + job.extra_msa_depth, 1),
        "residx_atom37_to_atom14": np.arange(_ATOMS) % 14,
        "template_mask": templates.any(axis=1),
        "template_all_atom_positions": atoms[1:],
        "template_pseudo_beta": atoms[1:, :, 3],
        "template_pseudo_beta_mask": covered,
        **dict.fromkeys(("template_all_atom_mask", "template_all_atom_masks"), covered[..., None]),
        **dict.fromkeys(("bert_mask", "atom14_atom_exists", "atom37_atom_exists"), 1),
        "prev_pos": atoms[0],
    }

    def fill(path: Any, array: jax.ShapeDtypeStruct) -> Any:
        if (name := path[-1].key) in given:
            return np.broadcast_to(given[name], array.shape).astype(array.dtype)
        if array.dtype == np.int32:
            return random.integers(_AMINO_ACIDS, size=array.shape, dtype=np.int32)
        return random.random(array.shape, np.float32).astype(array.dtype)

    return jax.tree.map_with_path(fill, feature_shapes(job))  # type: ignore[no-any-return]


def generator(*names: object) -> np.random.Generator:
    """Return a random generator that depends only on `names`."""
    return np.random.default_rng(zlib.crc32(repr(names).encode()))


def _leading(length: int, count: int | None) -> Any:
    return np.float32(np.arange(length) < (length if count is None else count))


def chain_of_atoms(length: int, random: np.random.Generator) -> Any:
    """A random walk with steps of about 3.8 Å, whose distances spread over the distogram's bins."""
    alpha_carbons = np.round(8 * np.cumsum(random.normal(0, 2.2, (length, 1, 3)), axis=0)) / 8
    offsets = random.normal(0, 1, (length, _ATOMS, 3))
    # N, CA and C form frames that are exact in float32. The multimer normalises each residue's
    # offset from itself, which otherwise blows rounding noise up to a unit vector: two
    # compilations of the float32 path then differ by more than the kernels are allowed.
    offsets[:, :3] = [[0, 1, 0], [0, 0, 0], [1, 0, 0]]
    return np.float32(alpha_carbons + offsets)


def _draw(module: str, name: str, shape: tuple[int, ...]) -> Any:
    noise = generator(module, name).standard_normal(shape, np.float32)
    if name == "scale":
        return 1 + 0.2 * noise
    if name in ("offset", "bias", "gating_b", "output_b"):
        return 0.2 * noise
    is_stacked = any(
        part in module for part in ("_stack", "evoformer_iteration", "embedding_iteration")
    )
    one_block = shape[1:] if is_stacked else shape
    input_axes = one_block[:-1] if name in ("output_w", "weights") else one_block[:1]
    return _gain(module, name) / math.sqrt(math.prod(input_axes)) * noise


def _gain(module: str, name: str) -> float:
    """Attention averages, so at unit gain the other updates would drown it in the pair stream."""
    if name == "query_w" or (name == "output_w" and "triangle_attention" in module):
        return 1.5
    return 0.5 if module.endswith(("transition2", "outer_product_mean")) else 1
