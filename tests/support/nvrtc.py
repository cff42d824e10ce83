"""Compiles CUDA source with NVRTC as CuPy would, with no GPU or driver."""

import re
import zipfile
from dataclasses import dataclass
from functools import cache

from gpuml.kernels._cuda.launcher import COMPILE_OPTIONS
from tests.support.compiler_cache import cached

_REPORT = re.compile(
    r"Function properties for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers([^\n]*)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Resources:
    stack_bytes: int
    spill_bytes: int
    registers: int
    shared_bytes: int

    @property
    def resident_warps(self):
        """As many as the registers of a multiprocessor's four parts hold, in steps of eight."""
        return min(64, 4 * (512 // (-(-self.registers // 8) * 8)))


@cache
def missing_tool():
    """Why NVRTC cannot run here, or None."""
    try:
        from cupy.cuda import nvrtc

        nvrtc.getVersion()
    except (ImportError, RuntimeError, OSError) as error:
        return f'NVRTC is not installed (pip install ".[nvrtc]"): {error}'
    return None


def compile_source(source, architecture):
    """What each kernel in the source uses, by name."""
    with zipfile.ZipFile(compiled(source, architecture)) as files:
        log = files.read("log").decode()
    return {
        name: Resources(int(stack), int(spills), int(registers), _shared_bytes(rest))
        for name, stack, spills, registers, rest in _REPORT.findall(log)
    }


def compiled(source, architecture):
    """The path of a cached zip file that holds the compiler's `log` and the `cubin`."""
    from cupy.cuda import nvrtc

    cupy_adds = ("-ftz=true", "--device-as-default-execution-space", f"-arch={architecture}")
    options = [*COMPILE_OPTIONS, *cupy_adds, "--ptxas-options=-v"]

    def make(path):
        program = nvrtc.createProgram(source, "module.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as files:
                files.writestr("log", nvrtc.getProgramLog(program))
                files.writestr("cubin", nvrtc.getCUBIN(program) + b"\0")  # CuPy drops this byte.
        except nvrtc.NVRTCError:
            raise RuntimeError(nvrtc.getProgramLog(program)) from None
        finally:
            nvrtc.destroyProgram(program)

    return cached(f"{nvrtc.getVersion()} {options} {source}", ".zip", make)


def _shared_bytes(text):
    found = re.search(r"(\d+) bytes smem", text)
    return int(found[1]) if found else 0
