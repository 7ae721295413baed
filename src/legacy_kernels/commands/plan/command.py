"""The options of `legacy-kernels plan`. The rest is imported only when it runs."""

import argparse
import json
import re
import sys
from typing import Any, get_args

from legacy_kernels.alphafold.job import DEFAULT_DEPTHS, MODEL_TYPES, MODELS, Client, Model
from legacy_kernels.commands.fold import gib
from legacy_kernels.hardware import gpus

SUMMARY = "estimate whether a protein fits a card, and the longest that does"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Estimate whether the queries in INPUT, or a protein of this length, can be folded on a "
        "card. Needs no GPU."
    )
    add = parser.add_argument
    add("--gpu", metavar="NAME", help=f"{', '.join(gpus.NAMES)} (default: the card present)")
    add("--gpus", type=int, default=1, metavar="N", help="cards that share the fold (default: 1)")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("input", nargs="?", metavar="INPUT", help="FASTA, a3m, CSV or a folder")
    what.add_argument("--length", type=int, metavar="N", help="residues of all chains together")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--model", choices=get_args(Model), help="default: multimer for a complex")
    kind.add_argument("--model-type", choices=["auto", *MODEL_TYPES], help="as ColabFold spells it")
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
    add("--memory", type=gib, metavar="GIB", help="count on this much, in place of the card's")
    add("--json", action="store_true", help="print one JSON object instead")
    parser.set_defaults(run=_run)


def _depths(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9})", text)):
        raise argparse.ArgumentTypeError(f"expected two depths such as 512:1024, got {text!r}")
    return int(found[1]), int(found[2])


def _run(options: argparse.Namespace) -> int:
    from legacy_kernels.commands.fold import sizes
    from legacy_kernels.commands.plan.report import plan
    from legacy_kernels.commands.plan.text import render, render_queries

    def planned(model: Model, length: int, depths: tuple[int, int]) -> Any:
        return plan(
            options.gpu,
            length=length,
            model=model,
            msa_depth=depths[0],
            extra_msa_depth=depths[1],
            templates=options.templates,
            client=options.client,
            models=options.num_models,
            memory=options.memory,
            gpus=options.gpus,
        )

    given = options.msa_depth, options.extra_msa_depth
    usual = {"monomer": "alphafold2_ptm", "multimer": "alphafold2_multimer_v3"}
    model_type = usual.get(options.model) or options.model_type or "auto"
    try:
        if options.max_msa and given != (None, None):
            raise ValueError("--max-msa gives both depths, so expected no other option for either")
        depth, extra = options.max_msa or given
        settings = sizes.Settings(model_type, depth, extra, options.templates)
        if options.input is None:
            model, depths = settings.model_and_depths(is_complex=False)
            report = planned(model, options.length, depths)
            record, text = report.as_json(), render(report)
        else:
            rows = [
                (x, planned(x.model, x.length, x.depths))
                for x in sizes.read(options.input, settings)
            ]
            record = {
                "queries": [
                    {"name": x.name, "chains": x.chains, "sequences": x.sequences} | each.as_json()
                    for x, each in rows
                ]
            }
            text = render_queries(rows)
    except ValueError as refusal:
        print(f"legacy-kernels plan: {refusal}", file=sys.stderr)
        return 2
    print(json.dumps(record, indent=2) if options.json else text)
    return 0
