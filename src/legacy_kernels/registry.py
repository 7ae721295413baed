"""Where the CUDA libraries are and which XLA FFI handlers they export.

Nothing here imports JAX or loads a library, so it works on any machine and in a bare checkout.
"""

import re
from pathlib import Path

from legacy_kernels.hardware.capability import VOLTA, generation, parse_capability

__all__ = [
    "KERNELS",
    "LIBRARY_NAME",
    "available",
    "generation_symbol",
    "kernel_dir",
    "library_path",
    "parse_capability",
    "supported_capabilities",
    "symbol",
    "symbols",
]

# The symbol of each op on Volta, and on Turing and later. ColabFold fixes these names.
_SYMBOLS = {
    "attention": ("VoltaWmma", "VoltaMma"),
    "attention_bwd": ("VoltaWmmaBwd", "VoltaMmaBwd"),
    "attention_packed": ("VoltaWmmaPacked", "VoltaMmaPacked"),
    "attention_packed_trim": ("VoltaWmmaPackedTrim", "VoltaMmaPackedTrim"),
    "layer_norm": ("VoltaLayerNorm", "VoltaLayerNorm"),
    "gated_dual_proj": ("VoltaGdpWmma", "VoltaGdp"),
    "ln_gated_dual_proj": ("VoltaLnGdpWmma", "VoltaLnGdp"),
    "trimul_epilogue": ("VoltaTrimulEpilogueWmma", "VoltaTrimulEpilogue"),
    "ln_projection": ("VoltaLnProjWmma", "VoltaLnProj"),
    "output_projection": ("VoltaOutProjWmma", "VoltaOutProj"),
    "transition": ("VoltaTransitionWmma", "VoltaTransition"),
    "opm_update": ("VoltaOpmUpdateWmma", "VoltaOpmUpdate"),
    "opm_outer": ("VoltaOpmOuterWmma", "VoltaOpmOuter"),
}

# The handlers that ColabFold does not know. The build reads these tables without NumPy, so the
# symbols are here and not in the ops' definitions.
_LIBRARY_SYMBOLS: dict[str, tuple[str, str]] = {
    "dot_product_attention": ("VoltaDotAttentionWmma", "VoltaDotAttention"),
    "dot_product_attention_bwd": ("VoltaDotAttentionBwdWmma", "VoltaDotAttentionBwd"),
    "gated_unit": ("VoltaGluWmma", "VoltaGlu"),
    "gated_unit_bwd": ("VoltaGluBwdWmma", "VoltaGluBwd"),
    "norm": ("VoltaNormWmma", "VoltaNorm"),
    "norm_bwd": ("VoltaNormBwdWmma", "VoltaNormBwd"),
    "rope": ("VoltaRopeWmma", "VoltaRope"),
    "ln_linear": ("VoltaLnLinearWmma", "VoltaLnLinear"),
    "gated_output": ("VoltaGatedOutWmma", "VoltaGatedOut"),
    "projected_transition": ("VoltaProjTransitionWmma", "VoltaProjTransition"),
    "gated_transition": ("VoltaGatedTransitionWmma", "VoltaGatedTransition"),
    "trimul_update": ("VoltaTrimulUpdateWmma", "VoltaTrimulUpdate"),
    "opm_factors": ("VoltaOpmFactorsWmma", "VoltaOpmFactors"),
    "opm_finish": ("VoltaOpmFinishWmma", "VoltaOpmFinish"),
    "column_summary": ("VoltaColumnSummaryWmma", "VoltaColumnSummary"),
}

COLABFOLD_OPS = tuple(_SYMBOLS)
OP_NAMES = (*COLABFOLD_OPS, *_LIBRARY_SYMBOLS)

# ColabFold looks the packed forms up in the library of "attention".
KERNELS = tuple(op for op in _SYMBOLS if not op.startswith("attention_packed"))

# One library holds all the kernels of an architecture.
LIBRARY_NAME = "liblegacy_kernels.so"

_LIBRARY_ROOT = Path(__file__).resolve().parent.parent / "colabfold_legacy_kernels" / "kernels"


def supported_capabilities() -> tuple[int, ...]:
    """Return the compute capabilities that a library was built for, in ascending order."""
    folders = (library.parent.name for library in _LIBRARY_ROOT.glob(f"sm*/{LIBRARY_NAME}"))
    return tuple(sorted(int(name[2:]) for name in folders if re.fullmatch(r"sm[0-9]+", name)))


def kernel_dir(cc: object) -> str:
    """Return the folder for a capability's library, whether or not it was built."""
    number = cc if isinstance(cc, int) else parse_capability(cc)
    return str(_LIBRARY_ROOT / f"sm{number}")


def library_path(kernel: str, cc: object) -> str:
    """Return the path of the shared library that exports a kernel's handlers.

    Raises:
        KeyError: `kernel` is not one of `KERNELS`.
        FileNotFoundError: no library was built for `cc`.
    """
    _require_built(kernel, cc)
    return str(Path(kernel_dir(cc)) / LIBRARY_NAME)


def symbol(kernel: str, cc: object) -> str:
    """Return the name of a kernel's main handler. Raises as `library_path` does."""
    _require_built(kernel, cc)
    return generation_symbol(kernel, cc)


def generation_symbol(kernel: str, cc: object) -> str:
    """Return the symbol of any op, built or not: the emulator needs no library."""
    volta, turing = (_SYMBOLS | _LIBRARY_SYMBOLS)[kernel]
    return volta if generation(cc) == VOLTA else turing


def symbols(cc: object) -> tuple[str, ...]:
    """Return every handler of a capability's generation, whether or not it was built.

    Raises:
        ValueError: `cc` is not a capability, or is older than tensor cores.
    """
    return tuple(generation_symbol(op, cc) for op in OP_NAMES)


def available(cc: object, kernel: str | None = None) -> bool:
    """Return whether `kernel`, or else every kernel, was built for `cc`. Never raises."""
    return (kernel is None or kernel in KERNELS) and _is_built(cc)


def _is_built(cc: object) -> bool:
    try:
        return parse_capability(cc) in supported_capabilities()
    except (ValueError, OSError):
        return False


def _require_built(kernel: str, cc: object) -> None:
    # ColabFold falls back to XLA on these two exceptions and stops on any other.
    if kernel not in KERNELS:
        raise KeyError(f"no kernel is named {kernel!r}; the kernels are {', '.join(KERNELS)}")
    if not _is_built(cc):
        built = ", ".join(f"sm_{capability}" for capability in supported_capabilities())
        raise FileNotFoundError(
            f"{kernel} was not built for compute capability {cc!r}; "
            f"{_LIBRARY_ROOT} holds {built or 'no library'}"
        )
