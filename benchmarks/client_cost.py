"""Model ColabDesign's design step and AlphaFold 3's Pairformer on a T4, as pass_cost.py does.

scripts/test_clients.sh --cost runs it where both are installed.
It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import dataclasses
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

import described_card
from legacy_kernels.alphafold import draws, footprint, hook
from legacy_kernels.hardware import gpus
from legacy_kernels.hardware.cards import card_like
from whole_pass import timeline
from whole_pass.compiling import compile_traced
from whole_pass.ratios import Ratio, print_ratios

T4 = gpus.named("t4")
# ColabDesign's own step no longer fits a T4 at the first of these.
_DESIGN_LENGTHS = {"stock": 600, "ours": 900}
_BLOCKS = 48


@dataclasses.dataclass(frozen=True)
class Cost:
    seconds: float
    gib: float  # that the card must have


def cost(function: Any, arguments: Any, *, accelerated: bool) -> Cost:
    with hook.accelerate(T4.capability) if accelerated else contextlib.nullcontext():
        traced = function.trace(*described_card.placed(jax.eval_shape(lambda x: x, arguments), T4))
    compiled = compile_traced(traced)
    seconds = timeline.seconds_of(compiled.entries(card_like(T4.capability)))
    needed = footprint.with_what_stands_beside(sum(compiled.memory.values()))
    return Cost(seconds, needed / gpus.GIB)


def design_step(length: int, *, accelerated: bool) -> Cost:
    """A hallucination's step, with ColabDesign's defaults."""
    import design_model

    # It was written for an older JAX than the one that compiles without a card.
    def clip(x: Any, a_min: Any = None, a_max: Any = None, own: Any = jnp.clip) -> Any:
        return own(x, a_min, a_max)

    trees = {f"tree_{x}": getattr(jax.tree, x) for x in ("map", "flatten", "unflatten", "leaves")}
    util = types.SimpleNamespace(wraps=lambda function, **_: functools.wraps(function))
    with (
        mock.patch.object(jnp, "clip", clip),
        mock.patch.multiple(jax, create=True, util=util, **trees),
    ):
        design = design_model.model(length)
        arguments = design_model.arguments(design, design_model.weight_shapes(design))
        return cost(design._model["grad_fn"], arguments, accelerated=accelerated)


def design_ratios() -> Iterator[Ratio]:
    stock, ours = (design_step(200, accelerated=on) for on in (False, True))
    yield Ratio("a design step at 200: stock / ours, s", stock.seconds, ours.seconds, least=3)
    room = T4.memory_bytes / gpus.GIB
    for name, length in _DESIGN_LENGTHS.items():
        needed = design_step(length, accelerated=name == "ours").gib
        limit = {"most" if name == "ours" else "least": 1}
        yield Ratio(f"{name} at {length} / a T4, GiB", needed, room, **limit)


def pairformer_ratios() -> Iterator[Ratio]:

    import pairformer_model

    def traced(attention: str) -> Any:
        return jax.jit(pairformer_model.network(jnp.float16, _BLOCKS, attention=attention).apply)

    arguments = (
        pairformer_model.weight_shapes(_BLOCKS),
        draws.KEY,
        pairformer_model.inputs(512, 512),
    )
    ours = 1e3 * cost(traced("xla"), arguments, accelerated=True).seconds / _BLOCKS
    plain = traced("xla").trace(*arguments).jaxpr.jaxpr
    floor = 1e3 * sum(timeline.floor_seconds(plain, card_like(T4.capability)).values()) / _BLOCKS
    yield Ratio("a Pairformer block at 512: ours / floor, ms", ours, floor, most=1.5)
    card = mock.Mock(wraps=jax.devices()[0], compute_capability="7.5")
    with mock.patch.object(jax, "devices", lambda *_: [card]):
        present = 1e3 * cost(traced("volta"), arguments, accelerated=False).seconds / _BLOCKS
    yield Ratio("its own route on our kernels / ours, ms", present, ours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("client", choices=("design", "pairformer"))
    ratios = design_ratios if parser.parse_args().client == "design" else pairformer_ratios
    jax.config.update("jax_platforms", "cpu")
    print(f"Modelled, not measured: on a T4, with jax {jax.__version__}.")
    return print_ratios(ratios())


if __name__ == "__main__":
    sys.exit(main())
