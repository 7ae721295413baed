"""A reason why ColabFold does not use the kernels, or may stop using them."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Trap:
    code: str  # stable, for programs
    blocking: bool  # whether it keeps ColabFold from the kernels now
    problem: str
    cure: str
    command: str | None = None  # the cure as one line for a shell, if it can be one
