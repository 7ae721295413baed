"""A card of each generation, by NVIDIA's specifications, and how many blocks its SMs hold."""

from dataclasses import dataclass

from legacy_kernels.hardware.capability import generation

_WARP_LANES = 32
_SCHEDULERS = 4
_SCHEDULER_REGISTERS = 16384
_REGISTER_GRANULE = 8
_SHARED_GRANULE = 256


@dataclass(frozen=True)
class Card:
    name: str
    cc: int
    multiprocessors: int
    boost_hertz: float
    dram_bytes_per_second: float
    shared_bytes: int  # Of an SM, as are the next two.
    most_warps: int
    most_blocks: int
    l2_bytes: int = 0

    def seconds(self, sm_cycles: float) -> float:
        """The time of work that is spread evenly over the SMs."""
        return sm_cycles / (self.multiprocessors * self.boost_hertz)

    def blocks_per_sm(self, threads: int, registers: int, shared_bytes: int) -> int:
        # Each scheduler has its own registers, and a warp's cannot straddle two.
        warp_registers = _WARP_LANES * round_up(registers, _REGISTER_GRANULE)
        warps = min(self.most_warps, _SCHEDULERS * (_SCHEDULER_REGISTERS // warp_registers))
        return min(
            warps // ceil_div(threads, _WARP_LANES),
            self.shared_bytes // round_up(max(shared_bytes, 1), _SHARED_GRANULE),
            self.most_blocks,
        )


V100 = Card("V100", 70, 80, 1.53e9, 900e9, 96 * 1024, 64, 32, 6 << 20)
T4 = Card("T4", 75, 40, 1.59e9, 320e9, 64 * 1024, 32, 16, 4 << 20)
CARDS = (V100, T4)


def card_like(cc: int) -> Card:
    """Return the card whose SM is that of every Volta, or of every Turing."""
    return next(card for card in CARDS if card.cc == generation(cc))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step
