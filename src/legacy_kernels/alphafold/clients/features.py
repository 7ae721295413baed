"""Reads the client's config and features, and says what the monomer and the multimer embed."""

from typing import Any

import jax
import jax.numpy as jnp
from alphafold.common import residue_constants
from alphafold.model import folding_multimer, geometry, modules, quat_affine
from jax import Array

from legacy_kernels.alphafold import embedding
from legacy_kernels.alphafold.embedding import PairEmbedding, Residues, clipped_offset, one_hot
from legacy_kernels.alphafold.layout import Layout
from legacy_kernels.alphafold.modules.base import Parameters

_BACKBONE = [residue_constants.atom_order[name] for name in ("N", "CA", "C")]
_TEMPLATE_TYPES = 22  # amino acids, the unknown one and the gap
_MULTIMER_TYPES = 21
_MULTIMER_TEMPLATE_LAYERS = 8


def first_pair(
    layout: Layout, config: Any, parameters: Parameters, batch: Residues, *, multimer: bool
) -> Array:
    """Return the padded pair before the templates are added."""
    target = one_hot(batch["aatype"], _MULTIMER_TYPES) if multimer else batch["target_feat"]
    residues = {x: parameters.linear(f"{x}_single")(target) for x in ("left", "right")}
    indices = {"residue_index", "asym_id", "entity_id", "sym_id"} & batch.keys()
    residues |= {name: jnp.int32(batch[name]) for name in indices}
    residues["beta"] = modules.pseudo_beta_fn(batch["aatype"], batch["prev_pos"], None)
    relative = _chain_relative if multimer else _relative

    def features(rows: Residues, columns: Residues) -> list[Array]:
        distances = embedding.distogram(rows["beta"], columns["beta"], config.prev_pos)
        return [distances, *relative(config, rows, columns)]

    names = (
        "prev_pos_linear",
        "~_relative_encoding/position_activations" if multimer else "pair_activiations",
    )
    pair = PairEmbedding(features, list(map(parameters.linear, names)))
    norm = parameters.norm("prev_pair_norm")
    return embedding.first_pair(layout, pair, residues, batch["prev_pair"], norm)


def _relative(config: Any, rows: Residues, columns: Residues) -> list[Array]:
    limit = config.max_relative_feature
    offset = clipped_offset(rows["residue_index"] - columns["residue_index"], limit)
    if "asym_id" in rows:  # Another chain is as far away as can be.
        chains = rows["asym_id"] - columns["asym_id"]
        offset = jnp.where(chains == 0, offset, 2 * limit * (chains > 0))
    return [one_hot(offset, 2 * limit + 1)]


def _chain_relative(config: Any, rows: Residues, columns: Residues) -> list[Array]:
    def within(group: str, index: str, limit: int) -> Array:
        offset = clipped_offset(rows[index] - columns[index], limit)
        return one_hot(
            jnp.where(rows[group] == columns[group], offset, 2 * limit + 1), 2 * limit + 2
        )

    return [
        within("asym_id", "residue_index", config.max_relative_idx),
        (rows["entity_id"] == columns["entity_id"])[..., None],
        within("entity_id", "sym_id", config.max_relative_chain),
    ]


def monomer_template(config: Any, parameters: Parameters) -> PairEmbedding:
    def features(rows: Residues, columns: Residues) -> list[Array]:
        distances, has_beta, types, offsets, has_frame = _template(config, rows, columns)
        directions = offsets * jax.lax.rsqrt(1e-6 + jnp.sum(offsets**2, -1, keepdims=True))
        parts = [distances, has_beta, *types, directions * config.use_template_unit_vector]
        return [part * has_frame for part in parts] + [has_frame]

    return PairEmbedding(features, [parameters.linear("embedding2d")])


def multimer_template(config: Any, parameters: Parameters, related: Array | None) -> PairEmbedding:
    """`related` says which pairs a template speaks of. By default, those within a chain."""

    def features(rows: Residues, columns: Residues) -> list[Array]:
        distances, has_beta, types, offsets, has_frame = _template(config, rows, columns)
        directions = offsets * jax.lax.rsqrt(
            jnp.maximum(jnp.sum(offsets**2, -1, keepdims=True), 1e-12)
        )
        same_chain = (rows["chain"] == columns["chain"])[..., None]
        if related is not None:
            same_chain = jnp.asarray(related)[rows["index"], columns["index"], None]
        has_beta, has_frame = has_beta * same_chain, has_frame * same_chain
        return [distances * has_beta, has_beta, *types, directions * has_frame, has_frame]

    names = (f"template_pair_embedding_{index}" for index in range(_MULTIMER_TEMPLATE_LAYERS))
    return PairEmbedding(features, list(map(parameters.linear, names)))


def _template(config: Any, rows: Residues, columns: Residues) -> tuple[Any, ...]:
    def both(mask: str) -> Array:
        return (rows[mask] * columns[mask])[..., None]

    distances = embedding.distogram(rows["beta"], columns["beta"], config.dgram_features)
    types = [one_hot(side["aatype"], _TEMPLATE_TYPES) for side in (columns, rows)]
    apart = columns["origin"] - rows["origin"]
    in_row_frame = jnp.sum(rows["rotation"] * apart[..., None], axis=-2)
    return distances, both("has_beta"), types, in_row_frame, both("has_frame")


def monomer_template_residues(batch: Residues) -> Residues:
    atoms = jnp.float32(batch["template_all_atom_positions"])[:, :, _BACKBONE]
    rotation, origin = jax.vmap(quat_affine.make_transform_from_reference)(
        *jnp.unstack(atoms, axis=2)
    )
    return {
        "aatype": batch["template_aatype"],
        "beta": batch["template_pseudo_beta"],
        "has_beta": batch["template_pseudo_beta_mask"],
        "rotation": rotation,
        "origin": origin,
        "has_frame": batch["template_all_atom_masks"][:, :, _BACKBONE].prod(axis=-1),
    }


def multimer_template_residues(batch: Residues) -> Residues:
    def of(aatype: Array, atoms: Array, mask: Array) -> Residues:
        beta, has_beta = modules.pseudo_beta_fn(aatype, atoms, mask)
        points = geometry.Vec3Array.from_array(jnp.float32(atoms))
        frames, has_frame = folding_multimer.make_backbone_affine(points, mask, aatype)
        return {
            "aatype": aatype,
            "chain": batch["asym_id"],
            "index": jnp.arange(len(aatype)),
            "beta": beta,
            "has_beta": has_beta,
            "rotation": frames.rotation.to_array(),
            "origin": frames.translation.to_array(),
            "has_frame": has_frame,
        }

    names = "aatype", "all_atom_positions", "all_atom_mask"
    return jax.vmap(of)(*(batch[f"template_{name}"] for name in names))
