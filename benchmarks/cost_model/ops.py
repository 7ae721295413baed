"""The table of kernels to cost. A new op or size needs only an entry here."""

import enum
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from cost_model import ModelError
from cost_model.resources import TENSOR_MACS_PER_CYCLE, XU_CYCLES

INCUMBENT = "colabfold-legacy-kernels 0.7.0"
WORK_PER_FIGURE = 1024  # Every figure is per this many scores or MACs.


# The most cycles that a row may take on sm_70 and on sm_75, by op and size.
TARGETS = {
    ("attention", 32): (162, 135),
    ("attention", 8): (85, 70),
    ("attention_no_bias", 32): (135, 135),
    ("attention_bwd", 32): (625, 480),
    ("gated_dual_proj", 128): (2.4, 2.4),
    ("ln_gated_dual_proj", 128): (2.6, 2.6),
    ("transition", 128): (2.6, 2.2),
    ("transition", 256): (2.76, 2.4),
    ("projected_transition", 128): (2.75, 2.2),
    ("projected_transition", 256): (2.75, 2.4),
    ("gated_transition", 128): (2.75, 2.2),
    ("ln_projection", 128): (2.6, 2.6),
    ("ln_linear", 256): (2.3, 2.1),
    ("trimul_epilogue", 128): (3.5, 3.5),
    ("trimul_update", 128): (2.9, 2.4),
    ("output_projection", 128): (3.0, 3.0),
    ("output_projection", 256): (2.4, 2.1),
    ("gated_output", 128): (2.8, 2.4),
    ("opm_finish", 128): (2.3, 2.9),
}


@dataclass(frozen=True)
class SteadyLoop:
    """Cost one trip round the main loop, per score."""

    macs_per_score: int
    trips: tuple[int, ...] = ()  # Of the working loops inside it, by address.


@dataclass(frozen=True)
class WholeKernel:
    """Cost one tile from entry to exit, per useful MAC."""

    warp_macs: int  # The path must do exactly these, which catches stale trip counts.
    trips: tuple[int, ...]  # Of the working loops, by address.
    spare_macs: int = 0  # Further MACs on the path, which are not counted as work.


@dataclass(frozen=True)
class Case:
    op: str
    size: int
    template: str
    template_values: tuple[int, ...]  # The arguments after the architecture.
    scope: SteadyLoop | WholeKernel
    floor: float
    # PyPI's bound, by compute capability. On sm_70 all but that of attention 32 take shared loads
    # at half their price, and so are too low.
    incumbent: Mapping[int, float] = field(default_factory=dict)

    @property
    def is_headline(self) -> bool:
        return bool(self.incumbent) or (self.op, self.size) in TARGETS

    def matches(self, mangled_name: str) -> bool:
        values = "".join(rf"L(?:[a-z]|NS\w*?E){value:d}E" for value in self.template_values)
        # Between the name and the values lies the architecture, a type.
        return bool(re.search(rf"{len(self.template)}{self.template}I[^L]*{values}E", mangled_name))

    def find_function(self, mangled_names: Iterable[str]) -> str:
        matches = list(filter(self.matches, mangled_names))
        if len(matches) != 1:
            arguments = ", ".join(map(str, self.template_values)).lower()
            raise ModelError(
                f"expected one {self.template}<Arch, {arguments}>, found {len(matches)}"
            )
        return matches[0]


class Variant(enum.IntEnum):
    """Those of kernels/attention/tiling.h, by the names of their rows."""

    attention = 0
    attention_odd_length = 1
    attention_no_bias = 2
    attention_one_warp = 3
    attention_general = 4


def attention_floor(head_dim: int) -> float:
    """That of the two products, or else of the exponentials."""
    return WORK_PER_FIGURE * max(2 * head_dim / TENSOR_MACS_PER_CYCLE, XU_CYCLES / 32)


def _attention_case(head_dim: int, variant: Variant, incumbent: Mapping[int, float]) -> Case:
    # The general kernel's path also adds up the weights, in eight more columns.
    scope = SteadyLoop(2 * head_dim + 8 * (variant is Variant.attention_general))
    values, floor = (head_dim, variant.value), attention_floor(head_dim)
    return Case(variant.name, head_dim, "AttentionKernel", values, scope, floor, incumbent)


def _attention(head_dim: int, incumbent: Mapping[int, float]) -> tuple[Case, ...]:
    """Odd lengths are held to the incumbent's figure for aligned ones, which is its best."""
    variants = Variant.attention, Variant.attention_odd_length
    return tuple(_attention_case(head_dim, variant, incumbent) for variant in variants)


def _attention_backward(head_dim: int, incumbent: Mapping[int, float]) -> tuple[Case, ...]:
    """The key pass and the query pass. The launch that prepares them does no work per score."""
    return tuple(
        Case(
            op=op,
            size=head_dim,
            template=template,
            template_values=(head_dim, aligned_bias, *gradients, False),
            scope=SteadyLoop(products * head_dim),
            floor=WORK_PER_FIGURE * 5 * head_dim / TENSOR_MACS_PER_CYCLE,  # With five products.
            incumbent=incumbent,
        )
        for op, aligned_bias in (("attention_bwd", True), ("attention_bwd_odd_length", False))
        for template, gradients, products in (
            ("KeyPassKernel", (True, True), 4),
            ("QueryPassKernel", (), 3),
        )
    )


# A weight-stationary block loads its weights once, and then takes tile after tile. At 261 residues
# none takes fewer than these: of the pair, and of an MSA of 128 rows.
_PANEL_TILES = 8
_MSA_TILES = 12


def _projection(
    op: str,
    template: str,
    values: tuple[int, ...],
    scope: WholeKernel,
    incumbent: Mapping[int, float] | None = None,
) -> Case:
    floor = WORK_PER_FIGURE / TENSOR_MACS_PER_CYCLE
    return Case(op, values[0] if values else 128, template, values, scope, floor, incumbent or {})


def _panels(
    tile_rows: int, channels: int, width: int, strip_rows: int, tiles: int = _PANEL_TILES
) -> WholeKernel:
    return WholeKernel(tiles * tile_rows * channels * width, (tiles, tile_rows // strip_rows))


def _transition(
    width: int,
    parts: int,
    incumbent: Mapping[int, float] | None = None,
    *,
    projects: bool = False,
) -> Case:
    hidden, is_short = 4 * width, parts == 4
    trips = (width // 32,) * projects + (hidden // (32 if width == 64 else 16),)
    scope = WholeKernel(32 * (2 * hidden + width * projects) * width // parts, trips)
    op = "projected_" * projects + "transition" + "_short" * is_short
    values = width, 32 if is_short else 128, parts, projects
    return _projection(op, "TransitionKernel", values, scope, incumbent)


def _gated_transition(width: int) -> Case:
    scope = WholeKernel(32 * 3 * 4 * width * width, (4 * width // 16,))
    return _projection("gated_transition", "TransitionKernel", (width, 128, 1, 2), scope)


def _ln_projection(width: int, incumbent: Mapping[int, float] | None = None) -> Case:
    """One of the two warps that also make the heads. Their MACs do not count as useful."""
    rows = width // 2  # At width 64 a warp takes half of each tile.
    macs = _PANEL_TILES * rows * 64 * width
    scope = WholeKernel(macs, (_PANEL_TILES, rows // 32, 1), _PANEL_TILES * 32 * 8 * width)
    return _projection("ln_projection", "LnProjection", (width,), scope, incumbent)


_PROJECTIONS = (
    # One output tile, which bears the whole prologue, in four slices 32 deep.
    _projection(
        "gated_dual_proj",
        "GatedProjection",
        (128, True),
        WholeKernel(64 * 64 * 128, (1, 4)),
        {70: 6.26, 75: 8.00},
    ),
    _projection(
        "ln_gated_dual_proj",
        "LnGatedProjection",
        (128,),
        _panels(64, 64, 128, 32),
        {70: 3.82, 75: 5.06},
    ),
    _transition(128, 1, {75: 4.27}),
    _transition(256, 2),
    _ln_projection(128, {70: 3.46, 75: 4.93}),
    _projection(
        "trimul_epilogue",
        "TrimulEpilogue",
        (128, 128),
        _panels(32, 64, 128, 8),
        {70: 5.21, 75: 7.84},
    ),
    _projection(
        "output_projection",
        "OutputProjection",
        (128,),
        _panels(32, 32, 128, 32),
        {70: 3.62, 75: 5.00},
    ),
    *map(_gated_transition, (64, 128)),
    _transition(64, 1),
    _transition(256, 4),
    *(_transition(*tile, projects=True) for tile in ((64, 1), (128, 1), (256, 2), (256, 4))),
    _ln_projection(64),
    # The four parts of the channels leave each block four times the tiles.
    _projection("ln_linear", "LnLinear", (256, False), _panels(32, 32, 256, 32, 4 * _MSA_TILES)),
    _projection("ln_linear", "LnLinear", (64, False), _panels(64, 32, 64, 32, _MSA_TILES)),
    _projection("opm_factors", "LnLinear", (256, True), _panels(8, 32, 256, 8, _MSA_TILES)),
    _projection("opm_factors", "LnLinear", (64, True), _panels(16, 32, 64, 16, _MSA_TILES)),
    _projection("opm_finish", "OuterFinish", (), WholeKernel(64 * 32 * 1024, (1, 32))),
    _projection(
        "output_projection", "OutputProjection", (256,), _panels(32, 32, 256, 32, _MSA_TILES)
    ),
    _projection("gated_output", "GatedOutput", (128,), _panels(32, 64, 128, 16)),
    _projection("gated_output", "GatedOutput", (64,), _panels(32, 64, 64, 32)),
    _projection("trimul_update", "TrimulUpdate", (128,), _panels(32, 64, 128, 16)),
    _projection("trimul_update", "TrimulUpdate", (64,), _panels(16, 64, 64, 16)),
    _projection("column_summary", "ColumnSummaryKernel", (), WholeKernel(8 * 32 * 16 * 64, (8,))),
    _projection(
        "gated_dual_proj", "GatedProjection", (64, True), WholeKernel(64 * 64 * 64, (1, 2))
    ),
    # At this width a warp takes half of each tile's rows.
    _projection("ln_gated_dual_proj", "LnGatedProjection", (64,), _panels(32, 64, 64, 32)),
    _projection("trimul_epilogue", "TrimulEpilogue", (64, 64), _panels(16, 64, 64, 16)),
    _projection("output_projection", "OutputProjection", (64,), _panels(32, 32, 64, 32)),
    _projection("opm_update", "OuterUpdate", (), WholeKernel(64 * 32 * 128, (1, 4))),
    _projection(
        "opm_outer", "OuterProductKernel", (128,), WholeKernel(64 * 32 * 16 * (16 + 128), (64,))
    ),
)

CASES = (
    *_attention(32, {70: 260, 75: 320}),
    # Counted in full, sm_75 comes to 224, but three warps in four predicate their copies off.
    *_attention(8, {70: 170, 75: 176}),
    *(case for head_dim in (16, 24, 48, 64, 96, 128) for case in _attention(head_dim, {})),
    _attention_case(32, Variant.attention_no_bias, {}),
    *(
        _attention_case(head_dim, variant, {})
        for variant in (Variant.attention_one_warp, Variant.attention_general)
        for head_dim in (8, 16, 24, 32)
    ),
    *_attention_backward(32, {70: 1704, 75: 1392}),
    *(case for head_dim in (8, 16, 24, 48, 64) for case in _attention_backward(head_dim, {})),
    *_PROJECTIONS,
)
