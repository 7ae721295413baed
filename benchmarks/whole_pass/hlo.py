"""Parses the text of an optimised HLO module."""

import math
import re
from typing import NamedTuple


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # such as f16

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return self.size * (max(1, int(bits[0]) // 8) if bits else 1)


class Instruction(NamedTuple):
    code: str
    results: list[Array]
    operands: list["Instruction"]
    name: str
    text: str  # all that follows the operands

    def field(self, pattern: str) -> str:
        found = re.search(pattern, self.text)
        return found[1] if found else ""


Computations = dict[str, list[Instruction]]


def parse(hlo: str) -> Computations:
    """Return each computation's instructions in order, the root last. The entry's key is ENTRY."""
    computations: Computations = {}
    named: dict[str, Instruction] = {}
    for line in hlo.splitlines():
        if head := re.match(r"(?:(ENTRY) )?%(\S+) \(.*\{$", line):
            named, body = {}, computations.setdefault(head[1] or head[2], [])
        elif found := re.match(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)", line):
            name, types, code, operands, rest = found.groups()
            results = [
                Array(tuple(map(int, re.findall(r"\d+", shape))), dtype)
                for dtype, shape in re.findall(r"(\w+)\[([\d,]*)\]", types)
            ]
            inputs = [named[each] for each in re.findall(r"%([\w.-]+)", operands)]
            named[name] = Instruction(code, results, inputs, name, rest)
            body.append(named[name])
    return computations
