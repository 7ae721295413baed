"""Compute capabilities: their many spellings, and the kernel generation that each one runs."""

import re

VOLTA = 70
TURING = 75
FIRST_PALLAS_CAPABILITY = 80

# TU116 and TU117 under all their names. CUDA has no attribute that tells them from other Turings.
_NO_TENSOR_CORES = re.compile(
    r"\b(GTX ?16[0-9]0|MX ?[45]50|T(400|500|550|600|1000|1200|2000)|CMP ?30HX|TU11[67])(?![0-9])",
    re.IGNORECASE,
)

_WHOLE = re.compile(r"(?:sm_?|compute_)?([1-9][0-9]{1,2})(?:\.0)?")
# Majors stop at 19 so that the float 75.0 reads as 75, while 12.0 reads as 120.
_DOTTED = re.compile(r"([1-9]|1[0-9])\.([0-9])")


def parse_capability(cc: object) -> int:
    """Return 75 for any of 75, "75", "7.5", 7.5, (7, 5) and "sm_75".

    Raises:
        ValueError: `cc` does not spell a compute capability.
    """
    text = ".".join(map(str, cc)) if isinstance(cc, tuple | list) else str(cc).strip().lower()
    if dotted := _DOTTED.fullmatch(text):
        return 10 * int(dotted[1]) + int(dotted[2])
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    raise ValueError(f'{cc!r} is not a compute capability such as 75, "7.5" or "sm_75"')


def generation(cc: object) -> int:
    """Return the kernel family that a capability runs: 70 on Volta, 75 from Turing on.

    Raises:
        ValueError: `cc` is not a capability, or is older than tensor cores.
    """
    capability = parse_capability(cc)
    if capability < VOLTA:
        raise ValueError(f"sm_{capability} has no tensor cores; the kernels need sm_70 or newer")
    return VOLTA if capability < TURING else TURING


def has_tensor_cores(cc: int, card_name: str) -> bool:
    return cc >= VOLTA and not (cc == TURING and _NO_TENSOR_CORES.search(card_name))
