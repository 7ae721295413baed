"""Seeded weights and alignments on disk, and a way to fold them as a user would."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from alphafold.model import utils

import short_model
from legacy_kernels import registry
from legacy_kernels.alphafold import draws, seeded
from legacy_kernels.alphafold.job import Job

_LETTERS = np.array(list("ACDEFGHIKLMNPQRSTVWY"))
# Each model's files, and the one that tells ColabFold that it need not download them.
_FILES = {
    "monomer": ("ptm", "download_finished.txt"),
    "multimer": ("multimer_v3", "download_complexes_multimer_v3_finished.txt"),
}


def write_weights(data, model, gains=()):
    """Fill a folder for --data. `gains` multiplies the weights whose paths end in its keys."""
    job = Job(16, model, 8, 8, True, "older")
    whole = seeded.settings(job, blocks=short_model.BLOCKS)
    for head in whole.model.heads.values():
        head.weight = 1.0
    shapes = seeded.parameter_shapes(seeded.runner(whole), job)
    arrays = {
        f"{module}//{name}": array
        for module, own in draws.parameters(shapes).items()
        for name, array in own.items()
    }
    if model == "monomer":  # Its released triangle weights are not fused.
        unfused = utils.flat_params_to_haiku(arrays, fuse=False, to_jnp=False)
        arrays = {
            f"{module}//{name}": x for module in unfused for name, x in unfused[module].items()
        }
    for ending, gain in dict(gains).items():
        (path,) = (path for path in arrays if path.endswith(ending))
        arrays[path] = gain * arrays[path]
    suffix, marker = _FILES[model]
    first, *others = (data / f"params/params_model_{n}_{suffix}.npz" for n in range(1, 6))
    first.parent.mkdir(parents=True, exist_ok=True)
    np.savez(first, **arrays)
    for other in others:
        other.symlink_to(first.name)
    first.with_name(marker).touch()
    return data


def write_alignment(path, lengths, rows):
    """Write an a3m file with gaps and insertions, as ColabFold saves one. Return its query."""
    random = draws.generator(path.name)
    query = random.choice(_LETTERS, sum(lengths))
    lines = [f"#{','.join(map(str, lengths))}\t{','.join('1' * len(lengths))}"]
    names = "\t".join(str(101 + chain) for chain in range(len(lengths)))
    lines += [f">{names}", "".join(query)]
    for row in range(1, rows):
        changes = random.choice([*_LETTERS, "-", "-", "kA", "ggS"], len(query))
        homologue = np.where(random.random(len(query)) < 0.4, changes, query)
        lines += [">" + "\t".join([f"hit{row}"] * len(lengths)), "".join(homologue)]
    if len(lengths) > 1:  # Each chain's unpaired rows follow the paired ones.
        chains = np.repeat(np.arange(len(lengths)), lengths)
        for chain in range(len(lengths)):
            lines += [f">{101 + chain}", "".join(np.where(chains == chain, query, "-"))]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return "".join(query)


@dataclasses.dataclass
class Run:
    status: int
    output: str  # with the errors, in order
    results: Path
    counters: dict

    def file(self, pattern):
        (path,) = self.results.glob(pattern)
        return path

    def assert_fused(self, cc, passes, template_blocks=0):
        """Fail unless every block of so many passes ran on that card's tensor cores."""
        blocks = passes * (2 * short_model.BLOCKS + template_blocks)
        assert self.counters["calls"][registry.generation_symbol("trimul_update", cc)] == 2 * blocks
        used = {70: self.counters["mma_m8n8k4"] > 0, 75: self.counters["mma_m16n8k8"] > 0}
        assert used == {70: cc == 70, 75: cc == 75}


def fold(folder, source, *options, command=("legacy-kernels", "fold")):
    """Run the command in a new process, with its results and its cache under `folder`."""
    results, record = folder / "results", folder / "counters.json"
    folder.mkdir(exist_ok=True)
    arguments = [record, *command, source, results, "--num-models", 1, *options]
    finished = subprocess.run(
        [sys.executable, short_model.__file__, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache"), "JAX_PLATFORMS": "cpu"},
    )
    counters = json.loads(record.read_text()) if record.exists() else {}
    return Run(finished.returncode, finished.stdout, results, counters)
