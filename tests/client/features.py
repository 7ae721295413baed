"""Seeded inputs of the monomer's and the multimer's trunk, padded as ColabFold pads them."""

import dataclasses

import numpy as np

from legacy_kernels.alphafold.draws import chain_of_atoms, generator

_ATOMS = 37
_AMINO_ACIDS = 20


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The length of each axis, and how much of it comes before the padding."""

    # Odd and past a tile of 32, so that rows of the bias and the masks start unaligned.
    residues: int = 39
    live_residues: int = 35
    first_chain_residues: int = 19
    # More than the few keys that attention handles without tensor cores.
    sequences: int = 19
    live_sequences: int = 15
    extra_sequences: int = 9
    live_extra_sequences: int = 6
    templates: int = 4
    live_templates: int = 3


def monomer(sizes):
    random = generator("monomer")
    shared = _shared(sizes, random)
    atom_mask = _template_atom_mask(sizes, random)
    extra_shape = (sizes.extra_sequences, sizes.residues)
    return shared | {
        "target_feat": np.eye(22, dtype=np.float32)[shared["aatype"] + 1],
        "msa_feat": random.random((sizes.sequences, sizes.residues, 49), np.float32),
        "msa_mask": padding_mask(sizes, sizes.sequences, sizes.live_sequences),
        "extra_msa": random.integers(_AMINO_ACIDS, size=extra_shape),
        "extra_msa_mask": padding_mask(sizes, sizes.extra_sequences, sizes.live_extra_sequences),
        "extra_has_deletion": np.float32(random.random(extra_shape) < 0.2),
        "extra_deletion_value": random.random(extra_shape, np.float32),
        "template_mask": _leading_ones(sizes.templates, sizes.live_templates),
        "template_all_atom_masks": atom_mask,
        "template_pseudo_beta": shared["template_all_atom_positions"][:, :, 3],
        "template_pseudo_beta_mask": atom_mask[:, :, 3],
    }


def multimer(sizes):
    """The model samples live rows first, so its MSA is full whatever `live_sequences` says."""
    random = generator("multimer")
    msa_shape = (sizes.sequences + sizes.extra_sequences, sizes.residues)
    chain = 1 + (np.arange(sizes.residues) >= sizes.first_chain_residues)
    return _shared(sizes, random) | {
        "asym_id": chain,
        "entity_id": chain,
        "sym_id": np.ones_like(chain),
        "msa": random.integers(_AMINO_ACIDS, size=msa_shape),
        "msa_mask": padding_mask(sizes, msa_shape[0], sizes.sequences + sizes.live_extra_sequences),
        "deletion_matrix": np.float32(random.poisson(0.3, msa_shape)),
        "template_all_atom_mask": _template_atom_mask(sizes, random),
    }


def padding_mask(sizes, rows, live_rows):
    """Return a [rows, residues] mask that is 1 on live residues of live rows."""
    return np.outer(
        _leading_ones(rows, live_rows), _leading_ones(sizes.residues, sizes.live_residues)
    )


def _shared(sizes, random):
    return {
        "aatype": random.integers(_AMINO_ACIDS, size=sizes.residues),
        "residue_index": np.arange(sizes.residues),
        "seq_mask": _leading_ones(sizes.residues, sizes.live_residues),
        "prev_pos": chain_of_atoms(sizes.residues, random),
        "prev_msa_first_row": random.standard_normal((sizes.residues, 256), np.float32),
        "prev_pair": random.standard_normal((sizes.residues, sizes.residues, 128), np.float32),
        "template_aatype": random.integers(_AMINO_ACIDS, size=(sizes.templates, sizes.residues)),
        "template_all_atom_positions": np.stack(
            [chain_of_atoms(sizes.residues, random) for _ in range(sizes.templates)]
        ),
    }


def _template_atom_mask(sizes, random):
    """Templates have gaps, so masked keys also lie between live ones."""
    covered = padding_mask(sizes, sizes.templates, sizes.live_templates) * (
        random.random((sizes.templates, sizes.residues)) < 0.9
    )
    return np.repeat(covered[..., None], _ATOMS, axis=-1)


def _leading_ones(length, count):
    return np.float32(np.arange(length) < count)
