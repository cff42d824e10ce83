"""From LLVM IR to object files, by separate compilation.

Numba optimises and emits each function, and does so again in every caller. Here a small function
is only merged into its callers, and a large one is an object file of its own, which another thread
compiles once while Numba goes on to type the next.
"""

import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from llvmlite import binding
from numba import config

from gpuml.kernels._cpu.processors import Processor
from gpuml.runtime.cores import thread_count

Emit = Callable[[Any, Any, Any, Any], bytes]
"""(module, passes, pass builder, target machine): optimises the module and returns its object."""

_threads: list[threading.Thread] = []


class Job:
    """The compilation of one object file. It has an LLVM context of its own, so that any thread
    may do it. Functions that are not `exported` are internal, and vanish once they are inlined."""

    def __init__(
        self, sources: Iterable[str], exported: set[str], cpu: Processor, level: int, emit: Emit
    ) -> None:
        self._lock, self._emit = threading.Lock(), emit
        self._outcome: bytes | Exception | None = None
        # Modules must be freed before their context, which the garbage collector would not know.
        resources = ExitStack()
        own, self._close = resources.enter_context, weakref.finalize(self, resources.close)
        self._close.atexit = False
        context = own(binding.create_context())
        module, *others = (own(binding.parse_assembly(source, context)) for source in sources)
        for other in others:
            module.link_in(other)
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name not in exported:
                value.linkage = "internal"
        module.verify()
        machine = own(_target_machine(cpu, level))
        tuning = own(binding.create_pipeline_tuning_options(speed_level=level))
        tuning.loop_vectorization = bool(config.LOOP_VECTORIZE)
        tuning.slp_vectorization = bool(config.SLP_VECTORIZE)
        self._inputs = module, machine, tuning

    def start(self) -> None:
        """On a spare core, if there is one."""
        _threads[:] = [thread for thread in _threads if thread.is_alive()]
        if n_spare := thread_count(None) - 1:
            thread = threading.Thread(target=self._run_on, args=[_cores(n_spare)], name="gpuml")
            with suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
                thread.start()
                _threads.append(thread)

    def run(self) -> None:
        """Unless another thread is at it."""
        if not self._lock.locked():
            self._finish()

    def result(self) -> bytes:
        outcome = self._finish()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _run_on(self, cores: threading.Semaphore) -> None:
        with cores:
            self.run()

    def _finish(self) -> bytes | Exception:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = self._compiled()
                except Exception as error:
                    self._outcome = error
                self._close()
            return self._outcome

    def _compiled(self) -> bytes:
        """Passes can run only once, so a second try after Ctrl-C needs new ones."""
        module, machine, tuning = self._inputs
        builder = binding.create_pass_builder(machine, tuning)
        with builder, builder.getModulePassManager() as passes:
            return self._emit(module, passes, builder, machine)


def wait_for_threads() -> None:
    """An interrupted compilation leaves some at work."""
    for thread in _threads:
        thread.join()


@cache
def _cores(count: int) -> threading.Semaphore:
    return threading.Semaphore(count)


def _target_machine(cpu: Processor, level: int) -> Any:
    """With the relocations that Numba's execution engine expects."""
    target = binding.Target.from_triple(binding.get_process_triple())
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(*cpu, opt=level, reloc=relocation, jit=True)
