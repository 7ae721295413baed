"""The share of tensor work that each call of a fold loses to partial tiles and the last wave.

Tiles and grids come from the launchers, and registers from the compiled kernels.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cost_model import ModelError
from legacy_kernels import plans, resources
from legacy_kernels.alphafold.job import Job
from legacy_kernels.ffi.op import Work
from legacy_kernels.hardware.cards import CARDS, Card, ceil_div, round_up
from legacy_kernels.text import table
from whole_pass import program
from whole_pass.calls import Call

NOTABLE_LOSS = 0.15

JOBS = (
    Job(261, "monomer", 512, 5120, True, "older"),
    Job(1044, "monomer", 512, 5120, False, "older"),
    Job(261, "monomer", 1, 1, False, "older"),
)

_WITHOUT_TENSOR_WORK = ("layer_norm", "norm", "short_attention")

_NOTES = f"""\
Modelled from the launch plans and the compiled kernels' registers; nothing is measured.
  partial   of the tensor work that is done, the share that lies outside the arrays.
  wave      the share of the card's tensor time that SMs spend waiting for the one with most tiles.
  lost      both together, marked * above {NOTABLE_LOSS:.0%}.
  idle      of all tiles, the share that warps skip. It costs no tensor work, but its block holds
            a place on the SM, so up to this much time is lost as well where DRAM is not the limit.
  GFLOP     the useful work of one call. A call too small to fill the card loses most of it.
Every row and key is taken as live. Calls that use no tensor cores are left out."""


@dataclass(frozen=True)
class Loss:
    """Shares of the tensor work that the card could have done during a launch."""

    tiles: int
    partial: float
    last_wave: float
    idle: float

    @property
    def total(self) -> float:
        return 1 - (1 - self.partial) * (1 - self.last_wave)


def loss_of(shape: Work, plan: plans.Plan, multiprocessors: int) -> Loss:
    """An SM's blocks share its tensor cores, so a wave is one tile for each SM."""
    tile_batch, tile_rows, tile_columns = plan.tile
    row_step, column_step = plan.step
    tiles = ceil_div(shape.batch, tile_batch) * ceil_div(shape.rows, tile_rows)
    rows = round_up(shape.rows, row_step)
    filled = shape.batch / round_up(shape.batch, tile_batch) * shape.rows / rows
    if shape.columns:  # ln_projection may have only its heads.
        filled *= shape.columns / round_up(shape.columns, column_step)
        # A block of attention goes through all the keys itself.
        tiles *= shape.heads or ceil_div(shape.columns, tile_columns)
    if plan.blocks > tiles:
        raise ModelError(f"{plan.kernel} launches {plan.blocks} blocks for {tiles} tiles ({shape})")
    last_wave = 1 - tiles / round_up(tiles, multiprocessors)
    return Loss(tiles, 1 - filled, last_wave, 1 - rows / round_up(shape.rows, tile_rows))


def format_tile_losses(libraries: Mapping[int, Path]) -> str:
    """Report every distinct call, given the CUDA library of each compute capability."""
    calls = [call for job in JOBS for call in program.calls_of(job, "accelerated")]
    headings = ["op", "shape", "card", "GFLOP", "tile", "warps/SM", "tiles"]
    lines = [[*headings, "idle", "partial", "wave", "lost", ""]]
    for call in _distinct(calls):
        shape = call.work
        for card in CARDS:
            for plan in _tensor_launches(call, card):
                registers = _registers(libraries[card.cc], plan)
                resident = card.blocks_per_sm(plan.threads, registers, plan.shared_bytes)
                loss = loss_of(shape, plan, card.multiprocessors)
                shares = loss.idle, loss.partial, loss.last_wave, loss.total
                lines.append(
                    [
                        *(call.kernel, str(shape), card.name, f"{shape.flops / 1e9:.2f}"),
                        "x".join(map(str, plan.tile)),
                        *map(str, (resident * plan.threads // 32, loss.tiles)),
                        *(f"{share:.1%}" for share in shares),
                        "*" * (loss.total > NOTABLE_LOSS),
                    ]
                )
    return f"{table(lines, labels=3)}\n\n{_NOTES}"


def _registers(library: Path, plan: plans.Plan) -> int:
    try:
        return resources.of_kernel(library.parent, plan.function).registers
    except (OSError, LookupError) as error:
        raise ModelError(str(error)) from error


def _distinct(calls: Iterable[Call]) -> list[Call]:
    def key(call: Call) -> tuple[str, int, float, str]:
        return call.kernel, call.work.size, call.work.flops, str(call.work)

    return sorted({key(call): call for call in calls}.values(), key=key)


def _tensor_launches(call: Call, card: Card) -> list[plans.Plan]:
    return [plan for plan in call.plans(card.cc) if plan.kernel not in _WITHOUT_TENSOR_WORK]
