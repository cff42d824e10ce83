"""Reads a kernel's machine code (SASS) with nvdisasm: its resources, occupancy and loops.

    code = machine_code.of(Kernel(SOURCE, "reconstruct", REAL=np.dtype("f4"), ...), "sm_90")
    code.registers, code.occupancy(threads=256), code.inner_loop("FFMA").share("FFMA")

`print(code)` gives all of it. Counts are static: both sides of a branch count once each.
"""

import re
import subprocess
import tempfile
import zipfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from importlib import metadata

from gpuml.kernels._cuda.launcher import blocks_for, module_source
from tests.support import nvrtc
from tests.support.compiler_cache import cached
from tests.support.requirements import require

FLOAT64 = ("DFMA", "DADD", "DMUL", "DSETP", "DMNMX")
_LINE = re.compile(r"^(\S+):$|/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", re.MULTILINE)
_INSTRUCTION = re.compile(r"(@\S+\s+)?(\S+)\s*(.*)")
_TARGET = re.compile(r"\.L_x_\d+")


@dataclass(frozen=True)
class Multiprocessor:
    """The limits of one streaming multiprocessor, from the CUDA programming guide."""

    warps: int
    blocks: int
    shared_bytes: int
    reserved_bytes_per_block: int


MULTIPROCESSORS = {
    "sm_75": Multiprocessor(32, 16, 64 * 1024, 0),
    "sm_80": Multiprocessor(64, 32, 164 * 1024, 1024),
    "sm_90": Multiprocessor(64, 32, 228 * 1024, 1024),
}


@dataclass(frozen=True)
class Instructions:
    lines: tuple[str, ...]

    def __len__(self):
        return len(self.lines)

    def __str__(self):
        mix = Counter(opcode.split(".")[0] for opcode in self.opcodes).most_common(10)
        return f"{len(self)} instructions: " + ", ".join(f"{n} {name}" for name, n in mix)

    @property
    def opcodes(self):
        return [_INSTRUCTION.match(line)[2] for line in self.lines]

    def count(self, *names):
        """A name is an opcode with any of its modifiers: "LDG" and "LDG.128" match "LDG.E.128"."""
        wanted = [set(name.split(".")) for name in names]
        return sum(any(parts <= set(code.split(".")) for parts in wanted) for code in self.opcodes)

    def share(self, *names):
        return self.count(*names) / len(self)


@dataclass(frozen=True)
class Loop(Instructions):
    positions: frozenset[int]
    is_innermost: bool


@dataclass(frozen=True)
class MachineCode(Instructions):
    architecture: str
    registers: int
    spill_bytes: int
    shared_bytes: int
    resident_warps: int  # by registers alone
    loops: tuple[Loop, ...]

    def __str__(self):
        head = f"{self.registers} registers, {self.spill_bytes} bytes spilled, "
        head += f"{self.shared_bytes} bytes of static shared memory, {super().__str__()}"
        kinds = {True: "inner", False: "outer"}
        return "\n".join(
            [head, *(f"  {kinds[loop.is_innermost]} loop of {loop}" for loop in self.loops)]
        )

    def resident_blocks(self, threads, dynamic_shared_bytes=0):
        limits = MULTIPROCESSORS[self.architecture]
        shared = self.shared_bytes + dynamic_shared_bytes + limits.reserved_bytes_per_block
        by_warps = min(self.resident_warps, limits.warps) // blocks_for(threads, 32)
        return min(limits.blocks, by_warps, limits.shared_bytes // max(shared, 1))

    def occupancy(self, threads, dynamic_shared_bytes=0):
        """The share of a multiprocessor's warps that such blocks fill."""
        warps = self.resident_blocks(threads, dynamic_shared_bytes) * blocks_for(threads, 32)
        return warps / MULTIPROCESSORS[self.architecture].warps

    def inner_loop(self, *names):
        """Of the loops that hold these instructions in no nested loop, the one with the most."""
        holding = [loop for loop in self.loops if loop.count(*names)]
        inner = [
            loop
            for loop in holding
            if not any(other.positions < loop.positions for other in holding)
        ]
        if not inner:
            raise LookupError(f"no loop holds {names}:\n{self}")
        return max(inner, key=lambda loop: (loop.count(*names), -len(loop)))


def of(kernel, architecture="sm_90"):
    """Of a launcher's `Kernel`. The calling test skips if a tool is missing."""
    return of_source(module_source(kernel.path, kernel.defines), kernel.name, architecture)


@cache
def of_source(source, name, architecture="sm_90"):
    require(nvrtc.missing_tool() or missing_tool())
    used = nvrtc.compile_source(source, architecture)[name]
    listing = _listing(nvrtc.compiled(source, architecture))
    section = listing.split(f"\n.text.{name}:")[1].split("\n//-----")[0]
    lines, labels = [], {}
    for label, line in _LINE.findall(section):
        if label:
            labels[label] = len(lines)
        elif line != "NOP":
            lines.append(line)
    bodies = _natural_loops(lines, labels)
    loops = tuple(
        Loop(
            tuple(lines[position] for position in sorted(body)),
            body,
            is_innermost=not any(other < body for other in bodies),
        )
        for body in bodies
    )
    return MachineCode(
        tuple(lines),
        architecture,
        used.registers,
        used.spill_bytes,
        used.shared_bytes,
        used.resident_warps,
        loops,
    )


def missing_tool():
    """Why nvdisasm cannot run here, or None."""
    return None if _nvdisasm() else 'nvdisasm is not installed (pip install ".[nvrtc]")'


@cache
def _nvdisasm():
    try:
        files = metadata.files("nvidia-cuda-nvdisasm")
    except metadata.PackageNotFoundError:
        return None
    return next(file.locate() for file in files if file.stem == "nvdisasm")


def _listing(compiled):
    def make(path):
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(compiled) as files:
            command = [_nvdisasm(), "--print-code", files.extract("cubin", folder)]
            path.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)

    return cached(f"nvdisasm {compiled.name}", ".sass", make).read_text()


def _natural_loops(lines, labels):
    """The positions in each loop. A jump back from a rare path that lies out of line is no loop."""
    predecessors, jumps_back = defaultdict(list), defaultdict(list)
    entries = {0, *(position for label, position in labels.items() if not _TARGET.match(label))}
    for position, line in enumerate(lines):
        predicate, opcode, operands = _INSTRUCTION.match(line).groups()
        kind = opcode.split(".")[0]
        if (
            kind not in ("BRA", "BRX", "EXIT", "RET")
            or predicate
            or (kind == "BRA" and "," in operands)
        ):
            predecessors[position + 1].append(position)
        for label in _TARGET.findall(operands) if kind in ("BRA", "BRX") else ():
            predecessors[labels[label]].append(position)
            if labels[label] < position:
                jumps_back[labels[label]].append(position)
    loops = []
    for header, sources in sorted(jumps_back.items()):
        bodies = [_reaching(source, header, predecessors) for source in sources]
        if bodies := [body for body in bodies if not entries & (body - {header})]:
            loops.append(frozenset().union(*bodies))
    return loops


def _reaching(source, header, predecessors):
    """The header, and all positions that reach the source without passing it."""
    found, waiting = {header}, [source]
    while waiting:
        position = waiting.pop()
        if position not in found:
            found.add(position)
            waiting += predecessors[position]
    return found
