"""The facts, the traps in them and the verdict, as one record."""

import dataclasses
from typing import Any

from legacy_kernels import registry
from legacy_kernels.commands.info.client import OTHERS
from legacy_kernels.commands.info.facts import Facts
from legacy_kernels.commands.info.traps import Trap, find_traps

# Raised when a field of the JSON is removed or changes its meaning. Fields may be added under it.
SCHEMA = 1


@dataclasses.dataclass(frozen=True)
class Report:
    facts: Facts
    traps: tuple[Trap, ...]

    @classmethod
    def of(cls, facts: Facts) -> "Report":
        return cls(facts, tuple(find_traps(facts)))

    @property
    def will_use(self) -> bool:
        """Whether ColabFold will use these kernels, once it is asked for fast ones."""
        return not any(trap.blocking for trap in self.traps)

    @property
    def kernels(self) -> list[str]:
        libraries = self.facts.libraries
        return [op for op in registry.KERNELS if any(op in each.kernels for each in libraries)]

    @property
    def verdict(self) -> str:
        card, client = self.facts.card, self.facts.client
        found = [OTHERS[name] for name in client.others(known=True)]
        if card is None or not self.will_use:
            first, *others = (trap for trap in self.traps if trap.blocking)
            named = (OTHERS[x][0] for x in client.packages if x in OTHERS and not client.generation)
            who = next(named, "ColabFold")
            verdict = f"No, {who} will not use these kernels here. {first.problem}"
            if others:
                verdict += f" Also in the way: {', '.join(trap.code for trap in others)}."
            return verdict
        if client.generation:
            found.insert(0, ("ColabFold", self._colabfold_switch(card.capability)))
        return " ".join(
            f"Yes, {who} will use these kernels on the {card.name}, if you {how}."
            for who, how in found
        )

    def _colabfold_switch(self, capability: int) -> str:
        if self.facts.client.has_flag:
            switch = "run `legacy-kernels fold`, or colabfold_batch with --use-fast-kernels"
            if self.facts.client.generation == "newer":
                switch += ' (with this client, its log line "falling back to XLA" can be false)'
        else:
            switch = (
                "call legacy_kernels.accelerate(), or set use_pallas=True, "
                "kernel_backend='cuda_legacy', half_dtype='float16' and "
                f"compute_capability={capability} in the model's global_config "
                "(colabfold_batch is not installed)"
            )
        return switch

    def as_json(self) -> dict[str, Any]:
        facts = dataclasses.asdict(self.facts)
        card = self.facts.card
        return {
            "schema": SCHEMA,
            "version": self.facts.package.version,
            "will_use": self.will_use,
            "verdict": self.verdict,
            "traps": [dataclasses.asdict(trap) for trap in self.traps],
            "cards": facts["driver"].pop("cards"),
            "card_in_use": card.index if card else None,
            "architectures": self.facts.architectures,
            "kernels": self.kernels,
            **facts,
        }
