"""Compiles any traced program for a described card, and costs its launches."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import described_card
from legacy_kernels.alphafold import recycling
from legacy_kernels.hardware.cards import Card
from whole_pass import hlo, kernels, timeline
from whole_pass.calls import Call, count_calls


@dataclasses.dataclass(frozen=True)
class Compiled:
    hlo: str
    calls: tuple[Call, ...]  # as traced, with the attributes that are hard to read from `hlo`
    memory: dict[str, int]  # the bytes of XLA's arguments, outputs and temporaries
    seconds: float  # of this machine's processors, to trace and compile

    def entries(
        self,
        card: Card,
        live: Mapping[str, int] | None = None,
        cards: int = 1,
        *,
        pypi: bool = False,
    ) -> list[timeline.Entry]:
        traced = {_shapes(call): call for call in self.calls}
        count = kernels.pypi_cycles if pypi else kernels.our_cycles

        def cycles(call: Call) -> list[float]:
            return count(card.cc, traced[_shapes(call)])

        return timeline.Timeline(hlo.parse(self.hlo), card, cycles, live or {}, cards).entries()


def _shapes(call: Call) -> tuple[object, ...]:
    return call.kernel, *(each.shape for each in call.operands.values())


def compile_traced(traced: Any, started: float | None = None, *, quick: bool = True) -> Compiled:
    started = started or processor_seconds()
    calls = tuple(count_calls(traced.jaxpr.jaxpr))
    options = described_card.QUICK if quick else described_card.AUTOTUNING_OFF
    compiled = traced.lower().compile(options)
    seconds = processor_seconds() - started
    return Compiled(compiled.as_text(), calls, recycling.memory_of(compiled), seconds)


def processor_seconds() -> float:
    return sum(os.times()[:4])  # with those of ptxas, which runs as a child
