"""Adds up the launches of an optimised program, by stack and module."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from cost_model import ModelError
from cost_model.resources import TENSOR_MACS_PER_CYCLE
from legacy_kernels.hardware.cards import Card
from whole_pass.calls import arithmetic
from whole_pass.hlo import Computations, Instruction
from whole_pass.kernels import Cycles
from whole_pass.launches import EXPONENTIALS, FREE, launches_of

LAUNCH_SECONDS = 3e-6
_EXCHANGE_SECONDS = 30e-6  # assumed, for the cards to meet
_L2_BYTES_PER_SECOND = {70: 2150e9, 75: 1270e9}
# Estimated shares of the arithmetic peak and of DRAM's that a card keeps up.
_SUSTAINED = {70: (0.75, 0.85), 75: (0.5, 0.75)}

# The first pattern that a scope holds gives its stack, and likewise its module.
_STACKS = {
    "extra": "extra_msa_stack",
    "template": "template_embedding",
    "trunk": "evoformer_iteration",
    "structure": "structure_module",
    "heads": "_head",
    "embedding": "/evoformer",
}
_MODULES = {
    # A chained transition runs inside its attention's scope.
    "MSA transition": "msa_transition",
    "pair transition": "pair_transition",
    "row attention": "msa_row_attention",
    "column attention": "msa_column",
    "outer product": "outer_product_mean",
    "triangle multiplication": "triangle_multiplication",
    "triangle attention": "triangle_attention",
    "pointwise attention": "template_embedding/(.*/)?attention",
}


class Place(NamedTuple):
    stack: str = "other"
    module: str = "other"

    @classmethod
    def of(cls, scope: str) -> "Place":
        return cls(
            *(
                next((name for name, key in patterns.items() if re.search(key, scope)), "other")
                for patterns in (_STACKS, _MODULES)
            )
        )


class Entry(NamedTuple):
    """All the runs of one instruction."""

    place: Place
    kind: str
    seconds: float
    dram_bytes: float
    launches: int
    sent_bytes: float = 0  # to the other cards, which takes time beyond `seconds`


def sustained(card: Card) -> Card:
    clock, dram = _SUSTAINED[card.cc]
    return dataclasses.replace(
        card,
        boost_hertz=card.boost_hertz * clock,
        dram_bytes_per_second=card.dram_bytes_per_second * dram,
    )


def floor_seconds(plain_jaxpr: Any, card: Card) -> dict[Place, float]:
    """Return what each module's multiply-adds take at the tensor peak, or else its exponentials."""
    macs, exponentials = collections.Counter[Place](), collections.Counter[Place]()
    for scope, products, powers in arithmetic(plain_jaxpr):
        macs[Place.of(scope)] += products
        exponentials[Place.of(scope)] += powers
    return {
        place: card.seconds(max(count / TENSOR_MACS_PER_CYCLE, exponentials[place] / EXPONENTIALS))
        for place, count in macs.items()
    }


def seconds_of(entries: Iterable[Entry]) -> float:
    return sum(entry.seconds for entry in entries)


@dataclasses.dataclass(frozen=True)
class Timeline:
    computations: Computations
    card: Card
    cycles: Cycles
    live_rows: Mapping[str, int] = dataclasses.field(default_factory=dict)  # by stack; else all
    cards: int = 1

    def entries(
        self, name: str = "ENTRY", trips: int = 1, outer: Place | None = None
    ) -> list[Entry]:
        return [
            entry
            for instruction in self.computations[name]
            if instruction.code not in FREE
            for entry in self._run(instruction, trips, self._place(instruction, outer or Place()))
        ]

    def _run(self, instruction: Instruction, trips: int, place: Place) -> Iterator[Entry]:
        if instruction.code in ("while", "conditional", "call"):
            if instruction.code == "while":
                count = instruction.field(r'"known_trip_count":\{"n":"(\d+)"')
                if not (count := count or instruction.field(r'/(?:at_most|usually)_(\d+)/while"')):
                    raise ModelError(f"XLA does not know the trips of {instruction.name}")
                trips *= int(count)
            bodies = re.findall(r"(?:body|to_apply|_computations?)=(\{.*?\}|\S+)", instruction.text)
            names = self._taken(re.findall(r"%([\w.-]+)", " ".join(bodies)), place)
            yield from max((self.entries(name, trips, place) for name in names), key=seconds_of)
            return
        if found := re.fullmatch(
            r"(all-[\w-]+?|collective-permute)(-start|-done)?", instruction.code
        ):
            if found[2] != "-done":
                sent = trips * self._sent(found[1], instruction)
                yield Entry(place, "exchange", trips * _EXCHANGE_SECONDS, 0, trips, sent)
            return
        card = self.card
        for launch in launches_of(instruction, self.computations, self.cycles):
            dram = sum(moved for moved, size in launch.moved if size > card.l2_bytes / 2)
            seconds = LAUNCH_SECONDS + max(
                dram / card.dram_bytes_per_second,
                sum(moved for moved, _ in launch.moved) / _L2_BYTES_PER_SECOND[card.cc],
                card.seconds(launch.cycles),
            )
            yield Entry(place, launch.kind, trips * seconds, trips * dram, trips)

    def _sent(self, collective: str, instruction: Instruction) -> float:
        others = self.cards - 1
        copies = {
            "all-gather": others,
            "all-reduce": 2 * others / self.cards,
            "all-to-all": others / self.cards,
            "collective-permute": 1,
        }
        operands = (array for each in instruction.operands for array in each.results)
        return copies[collective] * sum(array.bytes for array in operands)

    def _taken(self, branches: list[str], place: Place) -> list[str]:
        """Of a fused stack's branches, keep the shallowest that holds the live rows."""
        depths = {}
        for name in branches if len(branches) > 1 else ():
            loops = (each for each in self.computations[name] if each.code == "while")
            if depth := next(filter(None, (each.field(r"/depth_(\d+)/") for each in loops)), None):
                depths[int(depth)] = name
        if not depths or place.stack not in self.live_rows:
            return branches
        return [depths[min(depth for depth in depths if depth >= self.live_rows[place.stack])]]

    def _place(self, instruction: Instruction, outer: Place) -> Place:
        # Loops of one shape share a body, and with it their names, so the outer name wins.
        if outer.module != "other":
            return outer
        # What XLA made itself has no name, and a fusion's own may be only its residual's.
        fused = self.computations.get(instruction.field(r"calls=%([\w.-]+)"), [])
        scopes = (each.field(r'op_name="(.*?)"') for each in (instruction, *fused))
        votes = collections.Counter(Place.of(scope) for scope in scopes if scope)
        return max([outer, *votes], key=lambda each: (-each.count("other"), votes[each]))
