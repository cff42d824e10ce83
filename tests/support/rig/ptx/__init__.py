"""Translates NVRTC's PTX to C, and compiles that for the host."""

from functools import cache

from tests.support.compiler_cache import cached, digest_of, run_compiler

_FLAGS = (
    *("-shared", "-fPIC", "-nostdlib", "-pipe", "-w", "-Irig/ptx"),
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-frounding-math", "-fno-math-errno"),
)
_MOST_LINES_TO_OPTIMISE = 6000  # Past this, gcc takes longer than the tests then save.


def shared_library(ptx):
    """It exports a `Kernel` of kernel.h, named kernel_X, for each entry X."""

    def make(target):
        from tests.support.rig.ptx.module import translate

        source = translate(ptx)
        level = "-O1" if source.count("\n") < _MOST_LINES_TO_OPTIMISE else "-O0"
        run_compiler(["gcc", *_FLAGS, level, "-xc", "-"], target, source)

    return cached(_translator_digest() + ptx, ".so", make)


@cache
def _translator_digest():
    return digest_of("rig/ptx/*.py", "rig/ptx/*.h")
