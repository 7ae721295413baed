"""The options of `legacy-kernels plan`. The rest is imported only when it runs."""

import argparse
import json
import re
import sys
from typing import get_args

from legacy_kernels.alphafold.job import DEFAULT_DEPTHS, MODELS, Client, Model
from legacy_kernels.hardware import gpus

SUMMARY = "estimate whether a protein fits a card, and the longest that does"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Estimate whether ColabFold can fold a protein of this length on a card, with these "
        "kernels and without, and say what each kernel takes of an SM. Needs no GPU."
    )
    add = parser.add_argument
    add("--gpu", metavar="NAME", help=f"{', '.join(gpus.NAMES)} (default: the card present)")
    add("--length", type=int, required=True, metavar="N", help="residues of all chains together")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--model", choices=get_args(Model), default="monomer", help="default: monomer"
    )
    kind.add_argument(
        "--multimer", action="store_const", const="multimer", dest="model", help="--model multimer"
    )
    for index, flags in enumerate(
        [("--msa-depth", "--max-seq"), ("--extra-msa-depth", "--max-extra-seq")]
    ):
        defaults = ", ".join(f"{depths[index]} for the {m}" for m, depths in DEFAULT_DEPTHS.items())
        add(*flags, type=int, metavar="N", help=f"sequences (default: {defaults})")
    add("--max-msa", type=_depths, metavar="N:N", help="both depths, as ColabFold spells them")
    add(
        "--templates",
        action="store_true",
        help="fold with templates; the multimer always embeds four",
    )
    add(
        "--client",
        choices=get_args(Client),
        help="ColabFold 1.6.3's model code, or that of colabfold-kernels (default: as installed)",
    )
    add(
        "--num-models",
        type=int,
        default=MODELS,
        metavar="N",
        help="models whose weights stay on the card (default: %(default)s)",
    )
    add("--memory", type=_gib, metavar="GIB", help="count on this much, in place of the card's")
    add("--json", action="store_true", help="print one JSON object instead")
    parser.set_defaults(run=_run)


def _depths(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9})", text)):
        raise argparse.ArgumentTypeError(f"expected two depths such as 512:1024, got {text!r}")
    return int(found[1]), int(found[2])


def _gib(text: str) -> float:
    """Cards are sold in GB that are GiB, so both mean that."""
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(?:([gm])(?:i?b)?)?", text.strip().lower())
    if not found:
        raise argparse.ArgumentTypeError(f"expected GiB, such as 12 or 15360MiB, got {text!r}")
    return float(found[1]) / (1024 if found[2] == "m" else 1)


def _run(options: argparse.Namespace) -> int:
    from legacy_kernels.commands.plan.report import plan
    from legacy_kernels.commands.plan.text import render

    depths = options.msa_depth, options.extra_msa_depth
    try:
        if options.max_msa and depths != (None, None):
            raise ValueError("--max-msa gives both depths, so expected no other option for either")
        msa_depth, extra_msa_depth = options.max_msa or depths
        report = plan(
            options.gpu,
            length=options.length,
            model=options.model,
            msa_depth=msa_depth,
            extra_msa_depth=extra_msa_depth,
            templates=options.templates,
            client=options.client,
            models=options.num_models,
            memory=options.memory,
        )
    except ValueError as refusal:
        print(f"legacy-kernels plan: {refusal}", file=sys.stderr)
        return 2
    print(json.dumps(report.as_json(), indent=2) if options.json else render(report))
    return 0
