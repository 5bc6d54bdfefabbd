"""Reads the compiled CUDA kernels: their spills, their registers and the cost of a mask.

Usage: machine_code.py OBJECT CUOBJDUMP. It prints a table, and fails if a kernel breaks a rule.

The cost of a loop is the number of instructions that a warp issues for one tile. That is the
shortest way round the loop that passes every product, every copy to shared memory and, with a mask,
the loads from its table of distinct rows. It leaves out the positional metrics, which only dilute
the cost of a mask.
"""

import collections
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

MOST_MASK_COST = 1.3
TYPES = {"2": "float16", "3": "bfloat16"}
_SWEEPS = ("RowPass", "KeyMassPass", "KeySetPass")
_INSTRUCTION = re.compile(r"\s+/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+ )?\s*([A-Z0-9_]+)([^;]*);")


@dataclass
class Instruction:
    address: int
    opcode: str
    target: int | None
    falls_through: bool


@dataclass
class Kernel:
    architecture: str
    name: str
    arguments: tuple[str, ...]
    """Of its template: dtype, head size, whether it is masked, bands, whether it has an output."""
    code: list[Instruction] = field(default_factory=list)

    def places_of(self, *opcodes: str) -> list[int]:
        return [place for place, one in enumerate(self.code) if one.opcode in opcodes]

    @property
    def is_masked(self) -> bool:
        return self.arguments[2:3] == ("1",)

    def __str__(self) -> str:
        if not self.arguments:
            return f"{self.architecture} {self.name}"
        dtype, size, *others = self.arguments
        words = [self.architecture, self.name, TYPES[dtype], size]
        words += [f"with {others[1]} x 64 queries"] if len(others) > 1 else []
        words += ["and the output"] if others[2:] == ["1"] else []
        return " ".join(words)


def _instruction(found: re.Match[str]) -> Instruction:
    address, predicate, opcode, operands = found.groups()
    is_conditional = bool(predicate or re.search(r"U?P\d|\.DIV|\.CONV", operands))
    target = int(operands.rpartition("0x")[2], 16) if opcode == "BRA" else None
    falls_through = is_conditional or opcode not in ("BRA", "EXIT", "RET")
    return Instruction(int(address, 16), opcode, target, falls_through)


def read_kernels(compiled: Path, cuobjdump: Path) -> list[Kernel]:
    listing = subprocess.check_output(
        [cuobjdump, "--dump-sass", compiled],
        env=os.environ | {"NVDISASM_PATH": str(cuobjdump.parent)},
        text=True,
    )
    kernels: list[Kernel] = []
    architecture = ""
    for line in listing.splitlines():
        if found := _INSTRUCTION.match(line):
            kernels[-1].code.append(_instruction(found))
        elif "code for sm_" in line:
            architecture = line.split()[-1]
        elif "Function :" in line:
            name = re.findall(r"\d([A-Za-z]+Pass)", line)[0]
            arguments = re.findall(r"(?:DTypeE|L[ib])(\d+)E", line)
            kernels.append(Kernel(architecture, name, tuple(arguments)))
    return kernels


def _distance(kernel: Kernel, start: int, goal: int) -> int:
    places = {one.address: place for place, one in enumerate(kernel.code)}
    distances = {start: 0}
    queue = collections.deque([start])
    while goal not in distances:
        place = queue.popleft()
        one = kernel.code[place]
        following = [place + 1] if one.falls_through else []
        following += [] if one.target is None else [places[one.target]]
        for other in following:
            if other not in distances:
                distances[other] = distances[place] + 1
                queue.append(other)
    return distances[goal]


def _table_loads(kernel: Kernel, loop: range) -> list[int]:
    """The branch-free stretch that both loads from global memory and multiplies the most."""
    targets = {one.target for one in kernel.code}
    stretches: list[list[int]] = [[]]
    for place in loop:
        if kernel.code[place].address in targets or kernel.code[place - 1].opcode == "BRA":
            stretches.append([])
        stretches[-1].append(place)

    def count(stretch: list[int], opcode: str) -> int:
        return sum(kernel.code[place].opcode == opcode for place in stretch)

    found = max(stretches, key=lambda one: min(count(one, "LDG"), count(one, "FFMA")))
    return [found[0], found[-1]]


def loop_cost(kernel: Kernel) -> int:
    products = kernel.places_of("HMMA")
    places = {one.address: place for place, one in enumerate(kernel.code)}
    loops = [
        range(places[one.target], place + 1)
        for place, one in enumerate(kernel.code)
        if one.target is not None and places[one.target] <= products[0] and place > products[-1]
    ]
    loop = min(loops, key=len)
    stops = [place for place in kernel.places_of("HMMA", "LDGSTS") if place in loop]
    if kernel.is_masked:
        stops += _table_loads(kernel, loop)
    stops.sort()
    legs = zip(stops, stops[1:] + stops[:1], strict=True)
    return sum(_distance(kernel, start, goal) for start, goal in legs)


def mask_costs(kernels: list[Kernel]) -> dict[str, tuple[int, int]]:
    """For each kernel that has both forms, the cost of its plain loop and of its masked one."""
    sweeps = [kernel for kernel in kernels if len(kernel.arguments) > 2]
    plain = {str(kernel): loop_cost(kernel) for kernel in sweeps if not kernel.is_masked}
    return {str(one): (plain[str(one)], loop_cost(one)) for one in sweeps if one.is_masked}


def find_faults(kernels: list[Kernel], costs: dict[str, tuple[int, int]]) -> list[str]:
    faults = [] if costs else ["there is no masked kernel"]
    for kernel in kernels:
        if kernel.places_of("STL", "LDL"):
            faults.append(f"{kernel}{', masked,' * kernel.is_masked} uses local memory")
        if kernel.name in _SWEEPS and not kernel.places_of("HMMA"):
            faults.append(f"{kernel} has no tensor-core instruction")
    for name, (plain, masked) in costs.items():
        if masked > MOST_MASK_COST * plain:
            faults.append(f"{name} takes over {MOST_MASK_COST} times as long with a mask")
    return faults


def main() -> None:
    kernels = read_kernels(Path(sys.argv[1]), Path(sys.argv[2]))
    costs = mask_costs(kernels)
    print(f"{'Instructions for a tile':64}{'plain':>7}{'masked':>8}")
    for name, (plain, masked) in sorted(costs.items()):
        print(f"{name:64}{plain:7}{masked:8}{masked / plain:7.2f} x")
    sys.exit("\n".join(find_faults(kernels, costs)) or None)


if __name__ == "__main__":
    main()
