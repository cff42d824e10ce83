"""The processor that kernels are compiled for: this one, or a baseline that many share."""

import platform
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from llvmlite import binding
from numba import config


class Processor(NamedTuple):
    """In LLVM's words."""

    name: str
    features: str

    @property
    def vectors(self) -> tuple[bool, bool]:
        """Whether it has AVX2 and AVX-512. Kernels and their callers lay data out by these."""
        features = self.features.split(",")
        return "+avx2" in features, "+avx512bw" in features

    def can_run(self, baseline: "Processor") -> bool:
        return {*baseline.features.split(",")} <= {"", *self.features.split(",")}


_V3 = "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse4.2,+xsave"
_V4 = _V3 + ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
_X86 = {"avx512": Processor("x86-64-v4", _V4), "avx2": Processor("x86-64-v3", _V3)}
_ARM = {"arm64": Processor("generic", "")}
BASELINES = {"x86_64": _X86, "amd64": _X86, "aarch64": _ARM, "arm64": _ARM}.get(
    platform.machine().lower(), {}
)
"""Those of this architecture."""

_chosen: list[Processor] = []


@cache
def host() -> Processor:
    """As Numba's settings describe it."""
    features = config.CPU_FEATURES
    if features is None:
        features = ""
        with suppress(RuntimeError):  # LLVM cannot tell on some ARM systems.
            found = binding.get_host_cpu_features()
            found.update({name: False for name in found if "avx" in name and not config.ENABLE_AVX})
            features = found.flatten()
    return Processor(config.CPU_NAME or binding.get_host_cpu_name(), features)


def target() -> Processor:
    return _chosen[0] if _chosen else host()


def set_target(name: str) -> None:
    """A baseline or "native", for the whole of a process that has imported no kernel yet."""
    _chosen[:] = [host() if name == "native" else BASELINES[name]]


def usable() -> list[Processor]:
    """Those whose cached code serves: the target, and then a baseline with the same vectors."""
    if _chosen:
        return [*filter(host().can_run, _chosen)]
    alike = (cpu for cpu in BASELINES.values() if cpu.vectors == host().vectors)
    return [host(), *filter(host().can_run, alike)]
