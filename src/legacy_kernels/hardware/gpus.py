"""The cards that can be planned for: by name, or the one in this machine."""

import dataclasses
import numbers
import re
from typing import Any

from legacy_kernels.hardware.capability import TURING, VOLTA

GIB = 2**30
# An allowance, not a measurement: CUDA's context, cuBLAS, and every kernel's machine code.
RUNTIME_BYTES = 512 << 20
_MOST_GIB = 4096


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str
    capability: int
    memory_bytes: int


# CUDA can address about 0.3 GiB less than the box says. A T4 also gives 1 GiB to error correction.
_SET_ASIDE_GIB = 0.3
_CATALOGUE = {
    "t4": (TURING, 15),
    "v100-16gb": (VOLTA, 16),
    "v100-32gb": (VOLTA, 32),
    "titan-v": (VOLTA, 12),
    "rtx2060": (TURING, 6),
    "rtx2070": (TURING, 8),
    "rtx2080": (TURING, 8),
    "rtx2080ti": (TURING, 11),
    "titan-rtx": (TURING, 24),
    "quadro-rtx4000": (TURING, 8),
    "quadro-rtx5000": (TURING, 16),
    "quadro-rtx6000": (TURING, 24),
    "quadro-rtx8000": (TURING, 48),
}
NAMES = tuple(_CATALOGUE)

# What else nvidia-smi calls a card of capability 7.x, squeezed, and its GiB unless the name says.
_FAMILIES = {
    r"v100s|gv100|pg50[03]2\d\d|titanv(jhh|ceo).*": (VOLTA, 32),
    r"v100|titanv": (VOLTA, None),
    r"t40|rtx6000p?": (TURING, 24),
    r"rtx8000p?": (TURING, 48),
    r"t4g?": (TURING, 15),
    r"t10|rtx5000": (TURING, 16),
    r"cmp50hx": (TURING, 10),
    r"rtx20[678]0super|rtx20[78]0|rtx4000|cmp40hx": (TURING, 8),
    r"rtx2060|rtx3000|gtx1660(ti|super)?|cmp30hx": (TURING, 6),
    r"gtx16[35]0(ti|super)?|t(500|550|600|1000|1200|2000)": (TURING, 4),
    r"t400|mx[45]50": (TURING, 2),
}
_NOISE = r"nvidia|tesla|geforce|quadro|grid|sxm\d|pcie|dgxs|fhhl|(with )?max-q( design)?|laptop gpu"


def named(name: str) -> Gpu:
    """Return a card of `NAMES`, or any Volta or Turing by the name that nvidia-smi prints."""
    text = str(name).strip().lower()
    for known, (capability, gib) in _CATALOGUE.items():
        if _squeezed(known) == _squeezed(text):
            return _sized(known, capability, gib)
    # A size, or a virtual card's share such as -8Q, is followed at most by a board's letters.
    size = re.search(r"(d?x|d)?[- _](\d+) ?(gb|[qcab]\b)[-a-z ]*$", text)
    family = _squeezed(text[: size.start()] if size else text)
    for pattern, (capability, usual) in _FAMILIES.items():
        if re.fullmatch(pattern, family) and (gib := int(size[2]) if size else usual or 0):
            return _sized(str(name).strip(), capability, min(gib, 15) if family == "t4" else gib)
    sizes = [known for known in NAMES if _squeezed(known.rpartition("-")[0]) == family != ""]
    others = "" if sizes else ", or a Volta's or Turing's name as nvidia-smi prints it"
    raise ValueError(f"gpu is {name!r}, expected one of {', '.join(sizes or NAMES)}{others}")


def present() -> Gpu:
    """Return the card that ColabFold would take, which is the first that CUDA shows."""
    from legacy_kernels.hardware.present_cards import query_driver

    driver = query_driver()
    name_one = f"name a gpu, one of {', '.join(NAMES)}"
    if not driver.cards:
        reason = f" ({driver.error})" if driver.error else ""
        raise ValueError(f"no NVIDIA card was found{reason}; {name_one}")
    card = driver.cards[0]
    if not VOLTA <= card.capability <= TURING:
        raise ValueError(
            f"the card here, {card.name}, is sm_{card.capability}, and ColabFold runs these "
            f"kernels only on Volta and Turing; {name_one}"
        )
    return Gpu(card.name, card.capability, card.memory_bytes)


def bytes_in(gib: Any) -> int:
    """Return the bytes in a user's figure for a card's memory, or raise ValueError."""
    is_number = isinstance(gib, numbers.Real) and not isinstance(gib, bool)
    if not (is_number and 0 < gib <= _MOST_GIB):
        raise ValueError(f"memory is {gib!r}, expected more than 0 and at most {_MOST_GIB} GiB")
    return max(1, round(float(gib) * GIB))


def _sized(name: str, capability: int, gib: int) -> Gpu:
    return Gpu(name, capability, round((gib - _SET_ASIDE_GIB) * GIB))


def _squeezed(name: str) -> str:
    return re.sub(f"{_NOISE}|[^a-z0-9]", "", name)
