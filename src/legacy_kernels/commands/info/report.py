"""The facts, the traps in them and the verdict, as one record."""

import dataclasses
from typing import Any

from legacy_kernels import registry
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
        card = self.facts.card
        if card is None or not self.will_use:
            first, *others = (trap for trap in self.traps if trap.blocking)
            verdict = f"No, ColabFold will not use these kernels here. {first.problem}"
            if others:
                verdict += f" Also in the way: {', '.join(trap.code for trap in others)}."
            return verdict
        if self.facts.client.has_flag:
            switch = "run colabfold_batch with --use-fast-kernels"
            if self.facts.client.generation == "newer":
                switch += ' (with this client, its log line "falling back to XLA" can be false)'
        else:
            switch = (
                "set use_pallas=True, kernel_backend='cuda_legacy', half_dtype='float16' and "
                f"compute_capability={card.capability} in the model's global_config "
                "(colabfold_batch is not installed)"
            )
        return f"Yes, ColabFold will use these kernels on the {card.name}, if you {switch}."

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
