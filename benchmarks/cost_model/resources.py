"""What one warp instruction costs on each of an SM's resources."""

from collections.abc import Iterable

from cost_model import ModelError
from cost_model.sass import Instruction

# Ties for the bound go to the first: a kernel that has reached the tensor floor should say so.
RESOURCES = ("tensor", "issue", "fma", "alu", "fp16", "xu", "lsu")

TENSOR_MACS_PER_CYCLE = 512
LSU_BYTES_PER_CYCLE = {70: 128, 75: 64}
XU_CYCLES = 2.0
_ISSUE_CYCLES = 0.25  # Four schedulers issue one instruction each.
_WARP_LANES = 32

_FIXED_COSTS = {
    opcode: (resource, cycles)
    for resource, cycles, opcodes in (
        ("fma", 0.5, "FADD FMUL FFMA IMAD IDP"),
        ("alu", 0.5, "IADD3 IABS IMNMX LEA LOP3 PLOP3 SHF SGXT BMSK PRMT VABSDIFF VABSDIFF4"),
        ("alu", 0.5, "MOV CS2R P2R R2P SEL FSEL ISETP FSET FSETP FMNMX VOTE"),
        ("fp16", 0.5, "HADD2 HMUL2 HFMA2 HSET2 HSETP2"),
        ("xu", XU_CYCLES, "MUFU F2F F2I I2F I2I FRND FCHK POPC FLO BREV"),
        ("lsu", 1.0, "SHFL"),
    )
    for opcode in opcodes.split()
}
_MEMORY = frozenset(
    {"LD", "LDG", "LDS", "LDSM", "LDL", "LDC", "ST", "STG", "STS", "STL"}
    | {"ATOM", "ATOMG", "ATOMS", "RED"}
)
# Control, barriers and the uniform datapath, whose other opcodes all begin with U.
_ISSUE_ONLY = frozenset(
    {"BRA", "CALL", "RET", "EXIT", "BSSY", "BSYNC", "BREAK", "BMOV", "WARPSYNC", "YIELD", "NOP"}
    | {"BAR", "B2R", "DEPBAR", "MEMBAR", "ERRBAR", "CCTL", "BPT", "S2R", "S2UR", "R2UR", "VOTEU"}
)


def tensor_macs(instruction: Instruction) -> int:
    """Multiply-accumulates of the whole warp."""
    if instruction.opcode != "HMMA":
        return 0
    shape, result_type = instruction.modifiers[:2]
    if shape == "1688":
        return 16 * 8 * 8
    if shape == "884":
        # Four quadpairs each do 8 x 8 x 4, in two steps for fp16 results and four for fp32.
        return 4 * 8 * 8 * 4 // (2 if result_type == "F16" else 4)
    raise ModelError(f"the cost table has no entry for {instruction.mnemonic}")


def access_bits(instruction: Instruction) -> int:
    """Bits that a load, store or atomic moves per lane."""
    if instruction.opcode == "LDSM":
        last = instruction.modifiers[-1]
        return 32 * (int(last) if last in ("2", "4") else 1)
    for modifier in instruction.modifiers:
        if (width := modifier.lstrip("USF")) in ("8", "16", "64", "128"):
            return int(width)
    return 32


def instruction_cycles(instruction: Instruction, cc: int) -> dict[str, float]:
    """SM cycles on each resource that the instruction uses."""
    opcode = instruction.opcode
    cycles = {"issue": _ISSUE_CYCLES}
    if opcode == "HMMA":
        cycles["tensor"] = tensor_macs(instruction) / TENSOR_MACS_PER_CYCLE
    elif opcode == "IMAD" and {"WIDE", "HI"} & set(instruction.modifiers):
        cycles["fma"] = 1.0
    elif opcode in _FIXED_COSTS:
        resource, cost = _FIXED_COSTS[opcode]
        cycles[resource] = cost
        if resource == "fp16" and cc == 70:  # Volta dispatches both through one port.
            cycles["tensor"] = cost
    elif opcode in _MEMORY:
        # At best, pairs of lanes read one shared address and get it by broadcast. Volta grants that
        # only to lanes 1 or 2 apart, and those of its MMA's operands lie 4 apart.
        bits = access_bits(instruction) // (2 if opcode == "LDS" and cc > 70 else 1)
        cycles["lsu"] = _WARP_LANES * max(bits, 32) / 8 / LSU_BYTES_PER_CYCLE[cc]
    elif opcode not in _ISSUE_ONLY and not opcode.startswith("U"):
        raise ModelError(f"the cost table has no entry for {instruction.mnemonic}")
    return cycles


def total_cycles(instructions: Iterable[Instruction], cc: int) -> dict[str, float]:
    """Sum each resource. Predicated instructions count in full."""
    totals = dict.fromkeys(RESOURCES, 0.0)
    for instruction in instructions:
        for resource, cycles in instruction_cycles(instruction, cc).items():
            totals[resource] += cycles
    return totals
