"""All that gpuml uses of Numba's private parts: a shorter compiler pipeline that ends in
`object_code.py`, and a cache of its objects. If one is gone, this module fails to import, and
`jit.py` manages with the public ones."""

import ctypes
import gc
import operator
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any, Protocol

from llvmlite import binding
from llvmlite.binding import ffi
from numba import config, types
from numba.core import base, compiler, ir, ir_utils, postproc, transforms
from numba.core.cgutils import normalize_ir_text
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.options import DefaultOptions
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NopythonTypeInference
from numba.core.types.functions import BaseFunction
from numba.cpython.builtins import do_minmax
from numba.extending import intrinsic

from gpuml.kernels._cpu import object_code, processors
from gpuml.kernels._cpu.processors import Processor

_NEEDED = DefaultOptions._nrt, compiler.compile_result, rtsys.initialize, base._has_loc
# llvmlite lets one thread into LLVM at a time, which jobs with contexts of their own do not need.
_run_passes = ffi.lib.LLVMPY_RunNewModulePassManager._cfn
_emit_to_memory = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn

_MOST_VARIABLES_TO_MERGE = 250
"""With those of the functions merged into it. LLVM would not inline a larger function."""
_SKIPPED_PASSES = {
    # Kernels have no closures, `with`, `raise`, array expressions or loops over mixed tuples.
    *("WithLifting", "InlineClosureLikes", "MakeFunctionToJitFunction", "RewriteDynamicRaises"),
    *("InlineInlinables", "FindLiterallyCalls", "LiteralUnroll", "NopythonRewrites"),
    *("LiteralPropagationSubPipelinePass", "AnnotateTypes", "DumpParforDiagnostics"),
    "IRLegalization",  # It adds the `del` statements, which only reference counting needs.
}
_loaded: set[int] = set()


def _before_fork() -> None:
    """A child forked while another thread compiles would wait for that thread for ever."""
    global_compiler_lock.acquire()
    object_code.wait_for_threads()


if hasattr(os, "register_at_fork"):
    _release = global_compiler_lock.release
    os.register_at_fork(before=_before_fork, after_in_parent=_release, after_in_child=_release)


def _emit(module: Any, passes: Any, builder: Any, machine: Any) -> bytes:
    _run_passes(passes, module, builder)
    with ffi.OutputString() as error:
        if not (buffer := _emit_to_memory(machine, module, 1, error)):
            raise RuntimeError(str(error))
    start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
    content = ctypes.string_at(start, size)
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return content


class _Library(JITCodeLibrary):
    """One function's IR. A kernel's also has the wrapper that Python calls."""

    def __init__(self, codegen: Any, name: str, state: Any = None) -> None:
        super().__init__(codegen, name)
        self._state = state
        self._sources: list[str] = []
        self._exports: list[set[str]] = []
        self._callees: dict[_Library, None] = {}
        self._foreign: dict[Any, None] = {}
        self._jobs: dict[Processor, list[object_code.Job]] = {}
        self._is_separate, self._n_variables, self._is_kernel = False, 0, True

    @property
    def codegen(self) -> Any:
        """A helper is not loaded by itself, so it has no environment to set."""
        return self._codegen if self._is_kernel else SimpleNamespace(set_env=lambda *_: None)

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, _Library):
            self._callees[library] = None
        elif library is not rtsys.library:  # The engine has that one already.
            self._foreign[library] = None

    def add_ir_module(self, module: Any) -> None:
        """First the function's, then the wrapper's."""
        self._sources.append(normalize_ir_text(str(module)))
        defined = [function for function in module.functions if function.blocks]
        self._exports.append({each.name for each in defined if each.linkage in ("", "external")})
        if len(self._sources) > 1:
            self._exports[-1] |= {name for name in module.globals if "NumbaEnv" in name}
            return
        flags, self._n_variables = self._state.flags, len(self._state.typemap)
        self._is_kernel, self._state = not flags.no_cpython_wrapper, None
        size = sum(library._n_variables for library in self._merged())
        is_large = size > _MOST_VARIABLES_TO_MERGE and not flags.forceinline
        self._is_separate = self._is_kernel or is_large
        if self._is_separate:
            for cpu in {processors.target(), _running()}:
                self._jobs[cpu] = [self._body(cpu)]
                self._jobs[cpu][0].start()

    def finalize(self) -> None:
        if self._is_kernel:
            for cpu, jobs in self._jobs.items():
                wrapper = self._sources[1:], self._exports[1], cpu, min(int(config.OPT), 1)
                jobs.append(object_code.Job(*wrapper, _emit))
            gc.collect(1)  # It is due, and costs nothing while another thread compiles the body.
            self.load(self.objects(_running()))
        self._finalized = True

    def objects(self, cpu: Processor) -> list[bytes]:
        jobs = [job for library in self._reached() for job in library._jobs.get(cpu, ())]
        for job in jobs:
            job.run()
        return [job.result() for job in jobs]

    def load(self, objects: list[bytes]) -> None:
        engine = self._codegen._engine
        for content in objects:
            if hash(content) not in _loaded:  # Kernels share helpers.
                engine._ee.add_object_file(binding.ObjectFileRef.from_data(content))
                _loaded.add(hash(content))
        engine.finalize_object()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return int(self._codegen._engine.get_function_address(name)) if self._is_kernel else 0

    def holds_addresses(self) -> bool:
        """These are right in one process only."""
        return any("numba.dynamic.globals" in text for each in self._reached() for text in each._ir)

    @cached_property
    def _ir(self) -> list[str]:
        """With that of the functions of Numba's own that it calls."""
        return [self._sources[0], *(str(each._get_module_for_linking()) for each in self._foreign)]

    def _body(self, cpu: Processor) -> object_code.Job:
        sources = dict.fromkeys(text for library in self._merged() for text in library._ir)
        return object_code.Job(sources, self._exports[0], cpu, int(config.OPT), _emit)

    def _merged(self) -> list["_Library"]:
        return self._reached(lambda callee: not callee._is_separate)

    def _reached(self, follows: Callable[["_Library"], bool] = bool) -> list["_Library"]:
        found = [self]
        for library in found:
            found += [each for each in library._callees if follows(each) and each not in found]
        return found


def _running() -> Processor:
    """Code for a processor that this one cannot stand in for is compiled for both."""
    return next(iter(processors.usable()), processors.host())


def _extreme(comparison: Any) -> Any:
    def typed(context: Any, a: Any, b: Any) -> Any:
        def emit(target: Any, builder: Any, signature: Any, values: Any) -> Any:
            return do_minmax(target, builder, signature.args, values, comparison)

        a, b = types.unliteral(a), types.unliteral(b)
        return context.unify_types(a, b)(a, b), emit

    return intrinsic(typed)


_EXTREMES = {"min": _extreme(operator.lt), "max": _extreme(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class _InlineExtremes(FunctionPass):
    """Numba would compile `min` and `max` as functions, for each pair of types."""

    _name = "gpuml_inline_extremes"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                callee = ir_utils.guard(ir_utils.get_definition, state.func_ir, call.func)
                is_pair = isinstance(callee, ir.Global) and len(call.args) == 2
                if is_pair and callee.value in (min, max):
                    callee.value = _EXTREMES[callee.value.__name__]
        return True


class _Passes(PassManager):
    def run(self, state: Any) -> None:
        # Numba compiles a callee anew for each set of its callers' flags, so all show the same.
        flags = state.flags.copy()
        flags.forceinline = flags.release_gil = flags.no_cpython_wrapper = False
        with ConfigStack().enter(flags):
            super().run(state)
        # What is kept costs time in each collection, and again at the process's end.
        state.cr.fndesc.typemap = state.cr.fndesc.calltypes = None
        state.cr.metadata.clear()
        state.cr = state.cr._replace(call_helper=None)


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        state, passes = self.state, _Passes("gpuml")
        state.library = _Library(state.targetctx.codegen(), state.func_id.func_qualname, state)
        for step, purpose in compiler.DefaultPassBuilder.define_nopython_pipeline(state).passes:
            if step is NopythonTypeInference:
                passes.add_pass(_InlineExtremes)
            if step.__name__ not in _SKIPPED_PASSES:
                passes.add_pass(step, purpose)
        passes.finalize()
        return [passes]


# Kernels allocate nothing, so they need no reference counting, which is slow across calls.
OPTIONS = {"_nrt": False, "pipeline_class": _Compiler}


class Store(Protocol):
    """Bytes by key, for one kernel."""

    def read(self, key: str) -> bytes | None: ...
    def write(self, key: str, content: bytes) -> None: ...


def use_store(dispatcher: Any, store: Store, on_miss: Callable[[], None]) -> None:
    """Make a dispatcher keep its machine code in `store`."""
    dispatcher._cache = _Cache(dispatcher.targetctx, store, on_miss)
    dispatcher.compile = _without_collections()(_with_shortcuts()(dispatcher.compile))


@contextmanager
def _without_collections() -> Iterator[None]:
    """Searching the compiler's many objects for cycles would take a fifth of its time."""
    with global_compiler_lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


@contextmanager
def _with_shortcuts() -> Iterator[None]:
    """Spare Numba work that it repeats. The compiler's lock keeps this from anyone else's code."""
    call_type: Any = BaseFunction.get_call_type
    post_process: Any = postproc.PostProcessor.run
    size_of: Any = base.BaseContext.get_abi_sizeof
    sizes: dict[str, int] = {}
    signatures: dict[Any, Any] = {}

    def remembered_call_type(function: Any, context: Any, arguments: Any, named: Any) -> Any:
        """Numba would try every overload of `+` again, several times for each sum."""
        key = function, context, *arguments, *dict(named).items()
        if key not in signatures:
            signatures[key] = call_type(function, context, arguments, named)
        return signatures[key]

    def lazy_post_process(self: Any, emit_dels: bool = False, **options: Any) -> None:
        """Only generators and `del` statements need to know which variables are alive."""
        function = self.func_ir
        if emit_dels or function.is_generator:
            post_process(self, emit_dels, **options)
        else:
            function.blocks = transforms.canonicalize_cfg(function.blocks)
            function.variable_lifetime = postproc.VariableLifetime(function.blocks)
            function.generator_info = None

    def remembered_size(context: Any, kind: Any) -> int:
        """For each variable's alignment, Numba would have LLVM parse a module."""
        if (name := str(kind)) not in sizes:
            sizes[name] = size_of(context, kind)
        return sizes[name]

    shortcuts = [
        (BaseFunction, "get_call_type", remembered_call_type),
        (postproc.PostProcessor, "run", lazy_post_process),
        (base.BaseContext, "get_abi_sizeof", remembered_size),
        (base, "_has_loc", cache(base._has_loc)),
    ]
    with ExitStack() as undo:
        for owner, name, shortcut in shortcuts:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, shortcut)
        yield


class _Cache:
    """What a dispatcher asks of its cache."""

    cache_path = None

    def __init__(self, context: Any, store: Store, on_miss: Callable[[], None]) -> None:
        self._context, self._store, self._on_miss = context, store, on_miss

    def load_overload(self, signature: Any, *_: Any) -> Any:
        for cpu in processors.usable():
            with suppress(Exception):
                if content := self._store.read(_key(signature, cpu)):
                    return self._rebuilt(*pickle.loads(content))
        self._on_miss()
        return None

    def save_overload(self, signature: Any, compiled: Any, *_: Any) -> None:
        with suppress(Exception):
            cpu = processors.target()
            if not compiled.library.holds_addresses():
                objects = compiled.library.objects(cpu)
                parts = objects, compiled.fndesc, compiled.environment, compiled.signature
                self._store.write(_key(signature, cpu), dumps(parts))

    def flush(self) -> None:
        """Entries are named by all that they depend on, so none is ever out of date."""

    def _rebuilt(self, objects: Any, description: Any, environment: Any, signature: Any) -> Any:
        # Numba's own cache fills all typing registries first, which takes 0.25 s.
        context = self._context
        rtsys.initialize(context)
        library = _Library(context.codegen(), description.qualname)
        library.load(objects)
        return compiler.compile_result(
            typing_context=context.typing_context,
            target_context=context,
            entry_point=context.get_executable(library, description, environment),
            library=library,
            environment=environment,
            fndesc=description,
            signature=signature,
            objectmode=False,
            lifted=(),
        )


def _key(signature: Any, cpu: Processor) -> str:
    return repr(([_spelled(kind) for kind in signature], binding.get_process_triple(), cpu))


def _spelled(kind: Any) -> Any:
    """A Numba type in full: the name of a named tuple's type leaves out its fields."""
    members = [_spelled(member) for member in getattr(kind, "types", ())]
    return kind.name, list(getattr(kind, "fields", ())), members
