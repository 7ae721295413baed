"""Import paths of earlier releases lead to today's code."""

import pkgutil

import pytest

RELEASED = {
    "bench.cases:Sizes": "ffi.benchmark:Sizes",
    "bench.timing:time_calls": "commands.bench.timing:time_calls",
    "capability:parse_capability": "hardware.capability:parse_capability",
    "cards:T4": "hardware.cards:T4",
    "check.accuracy:measure": "ffi.accuracy:measure",
    "check.call:Call": "ffi:Call",
    "check.cases:CASES": "check.problems:CASES",
    "check.problems.rows:Transition": "ffi.definitions.transition:Transition",
    "check.reference:attention_backward": "ffi:attention_bwd.reference",
    "check.run:run_checks": "commands.check.run:run_checks",
    "check.stored_reference:norm_backward": "ffi:norm_bwd.reference",
    "info.traps.trap:Trap": "commands.info.traps.trap:Trap",
    "present_cards:query_driver": "hardware.present_cards:query_driver",
    "residency.gpus:named": "hardware.gpus:named",
    "residency.job:Job": "alphafold.job:Job",
    "residency.report:Residency": "commands.plan.report:Residency",
}


@pytest.mark.parametrize(("released", "current"), RELEASED.items())
def test_a_released_path_gives_the_same_object(released, current):
    old, new = (pkgutil.resolve_name(f"legacy_kernels.{each}") for each in (released, current))
    assert old is new
