"""Estimates what a fused pass holds on each card, and so how many strips it needs. Needs no JAX.

benchmarks/long_folds.py holds it against XLA's own account.
"""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator

from legacy_kernels.alphafold import arrays, forms
from legacy_kernels.alphafold.arrays import FLOAT, HALF
from legacy_kernels.alphafold.job import (
    MSA_HEADS,
    OUTER_WIDTH,
    PAIR_WIDTH,
    TRIANGLE_HEADS,
    Job,
    Stack,
    halved_depths,
    stacks,
)
from legacy_kernels.hardware.gpus import RUNTIME_BYTES

# An allowance, not a measurement. A pass makes only a few large allocations.
FRAGMENTATION = 0.03

_POINT_HEADS = 12
# The masks in all their forms, for each pair or each of the MSA's positions.
_MASK_BYTES = 12
# What XLA holds of the weights in another order or type, and its smaller arrays.
_SMALL_BYTES = 300 << 20

Live = dict[str, int]  # bytes, by the array's name


@dataclasses.dataclass(frozen=True)
class Form:
    job: Job
    strips: int = 1
    cards: int = 1
    under_fold: bool = True  # or else under the client's own `predict`

    @property
    def length(self) -> int:
        return forms.padded_length(self.job.length, self.strips, self.cards)

    @property
    def input_bytes(self) -> int:
        return arrays.bytes_of(arrays.features(self.job)) + self._pair()

    @property
    def output_bytes(self) -> int:
        """`fold` asks for less than the client, and a lean form writes over its recycled pair."""
        if not self.under_fold:
            # JAX shares out an argument or a result only in equal parts.
            parts = 1 if self.job.length % self.cards else self.cards
            recycled = self._pair() * self.cards // parts
            return arrays.bytes_of(arrays.outputs(self.job)) // parts + recycled
        return self._pairs(1) * self.cards + self._pair() * (self.strips == self.cards == 1)

    @property
    def peak_bytes(self) -> int:
        """The arguments, outputs and temporaries of one compiled pass, on each card."""
        fullest = max(sum(live.values()) for _, _, live in self.moments())
        return arrays.weight_bytes(self.job) + self.input_bytes + self.output_bytes + fullest

    @property
    def total_bytes(self) -> int:
        return with_what_stands_beside(self.peak_bytes)

    def fits(self, room: int) -> bool:
        elements = self._pair() // HALF // self.strips
        is_small = elements <= forms.MOST_ELEMENTS
        return self.total_bytes <= room and is_small and self.job.length <= forms.LONGEST

    def moments(self) -> Iterator[tuple[str, str, Live]]:
        """Yield each stack and module, with the arrays that are live in it beside the pair."""
        small = {"small arrays": _SMALL_BYTES}
        *early, evoformer = stacks(self.job, kernels=False)
        for stack in (*early, evoformer):
            held = small | {"masks": _MASK_BYTES * self._positions(stack)}
            if stack.msa_rows:
                held["MSA"] = self._msa(stack)
            else:
                held["template, and the pooled ones"] = self._pairs(2 * stack.pair_width)
                held["their softmax"] = self._pairs(4, FLOAT) * (self.job.model == "monomer")
            if self.job.model == "multimer" and stack.name == "extra MSA":
                held["the Evoformer's MSA"] = self._msa(evoformer)
            if self.strips == 1 and stack.msa_rows:
                held["the MSA's copy, for the choice of depth"] = self._msa(stack)
            for name, live in self._modules(stack):
                yield stack.name, name, held | live
        logits = self._pairs(_POINT_HEADS, FLOAT)
        attention = {"normalised pair": self._pair(), "bias": logits}
        strip = {"strip": (2 * self._pair() + 4 * logits) // self.strips}
        yield "structure", "point attention", small | attention | strip
        yield "structure", "aligned error", small | {"logits and softmax": 2 * self._pair()}

    def _modules(self, stack: Stack) -> Iterator[tuple[str, Live]]:
        pair, msa = self._pairs(stack.pair_width), self._msa(stack)
        is_shared = self.cards > 1

        def attention(array: int, heads: int, *, gates: bool = True) -> Live:
            # Queries, keys, values and heads. Then the strip's own copy, and its exchange.
            copies = 4 + gates + (self.strips > 1) + is_shared
            bias = 2 * self.cards * self._pairs(heads)
            return {"projections": copies * array // self.strips, "bias": bias}

        if stack.msa_rows:
            yield "MSA attention", attention(msa, MSA_HEADS, gates=stack.name == "Evoformer")
            shape = self._depth(stack), self.length // self.cards, stack.msa_width
            rows = forms.outer_product_rows(shape, self.strips, self.cards)
            factor = msa * OUTER_WIDTH // stack.msa_width
            outer = HALF * rows * self.length * OUTER_WIDTH**2 * (shape[0] > forms.FEW_ROWS)
            factors = (2 + is_shared * self.cards) * factor
            yield "outer product", {"factors": factors, "outer products": outer}
        groups = forms.channel_groups(stack.pair_width, self.strips)
        operands = {"operands and their product": 3 * pair // groups}
        yield "triangle multiplication", operands | {"all products": pair * (groups > 1)}
        yield "triangle attention", attention(pair, TRIANGLE_HEADS)

    def _pairs(self, width: int, element_bytes: int = HALF) -> int:
        return self.length**2 * width * element_bytes // self.cards

    def _pair(self) -> int:
        return self._pairs(PAIR_WIDTH)

    def _depth(self, stack: Stack) -> int:
        return forms.padded_depth(stack.msa_rows, self.strips, self.cards)

    def _positions(self, stack: Stack) -> int:
        return (self._depth(stack) + self.length // self.cards) * self.length

    def _msa(self, stack: Stack) -> int:
        return HALF * self._depth(stack) * self.length * stack.msa_width // self.cards


def with_what_stands_beside(peak_bytes: int) -> int:
    """Return what a pass of this size needs of a card. Idle models' weights stay on the host."""
    return round(peak_bytes * (1 + FRAGMENTATION)) + RUNTIME_BYTES


def fastest_form(job: Job, room: int | None, cards: int = 1, *, under_fold: bool = True) -> Form:
    """Return the form with the fewest strips that fits `room` bytes, or else the leanest."""
    every = [Form(job, strips, cards, under_fold) for strips in forms.STRIPS]
    fitting = (x for x in every if room is None or x.fits(room))
    return next(fitting, every[-1])


def longest(job: Job, room: int, cards: int = 1) -> int:
    """Return the greatest length at which the job fits, or 0."""

    def needed(length: int) -> int:
        return fastest_form(dataclasses.replace(job, length=length), room, cards).total_bytes

    return bisect.bisect_right(range(1, forms.LONGEST + 1), room, key=needed)


def ways_to_fit(job: Job, room: int, cards: int = 1) -> list[str]:
    """Return what to tell a user whose job does not fit, and nothing if it does."""

    def fits(job: Job, cards: int) -> bool:
        return fastest_form(job, room, cards).fits(room)

    if fits(job, cards):
        return []
    depths = (x for x in halved_depths(job) if fits(x, cards))
    flags = [f"--max-msa {x.msa_depth}:{x.extra_msa_depth}" for x in itertools.islice(depths, 1)]
    flags += [f"--gpus {n}" for n in range(cards + 1, forms.MOST_CARDS + 1) if fits(job, n)][:1]
    if not flags:
        return ["Neither a shallower MSA nor more cards would make it fit."]
    return [f"It should fit with legacy-kernels fold {each}." for each in flags]
