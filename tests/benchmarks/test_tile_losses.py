"""The model of tile losses, against cases worked out by hand."""

from pathlib import Path

import pytest

from cost_model import ModelError
from legacy_kernels import emulator, library_path
from legacy_kernels.commands.check.model import FUSED_OPS
from legacy_kernels.ffi.op import Work
from legacy_kernels.hardware.cards import T4, V100
from legacy_kernels.plans import Plan
from whole_pass import tiles
from whole_pass.tiles import format_tile_losses, loss_of


@pytest.mark.parametrize(
    ("card", "threads", "registers", "shared_bytes", "blocks"),
    [
        (V100, 128, 255, 0, 2),
        (V100, 128, 168, 0, 3),
        (V100, 128, 169, 0, 2),
        (V100, 128, 64, 40_000, 2),
        (T4, 128, 64, 40_000, 1),
        (T4, 256, 32, 0, 4),
        (T4, 32, 32, 0, 16),
    ],
)
def test_blocks_per_sm(card, threads, registers, shared_bytes, blocks):
    assert card.blocks_per_sm(threads, registers, shared_bytes) == blocks


def test_attention_loses_to_all_three_axes_and_the_last_wave():
    plan = Plan("attention", 2 * 4 * 3, 128, 0, tile=(2, 128, 32), step=(32, 16))
    loss = loss_of(Work(0, 32, 261, 261, batch=3, heads=4), plan, multiprocessors=16)
    filled = 3 / 4 * 261 / 288 * 261 / 272
    assert (loss.tiles, loss.idle) == (24, 0.25)
    assert (loss.partial, loss.total) == pytest.approx((1 - filled, 1 - filled * 24 / 32))


def test_persistent_blocks_take_tiles_in_turn():
    plan = Plan("output_projection", 160, 128, 0, tile=(1, 64, 64), step=(32, 64))
    loss = loss_of(Work(0, 64, 64 * 100, 128), plan, multiprocessors=80)
    assert (loss.tiles, loss.partial) == (200, 0)
    assert loss.last_wave == pytest.approx(1 / 6)
    with pytest.raises(ModelError, match="160 blocks for 1 tiles"):
        loss_of(Work(0, 64, 64, 64), plan, multiprocessors=80)


@pytest.mark.usefixtures("on_the_cpu")
def test_the_calls_of_a_fold_are_reported(monkeypatch, tmp_path):
    emulator.register(75)
    monkeypatch.setattr(tiles, "JOBS", tiles.JOBS[-1:])
    libraries = {cc: Path(library_path("attention", cc)) for cc in (70, 75)}
    lines = format_tile_losses(libraries).partition("\n\n")[0].splitlines()[1:]
    assert {line.split()[0] for line in lines} > set(FUSED_OPS)
    assert 0 < sum("*" in line for line in lines) < len(lines)
    with pytest.raises(ModelError, match=r"resources\.json"):
        format_tile_losses(dict.fromkeys((70, 75), tmp_path / "liblegacy_kernels.so"))
