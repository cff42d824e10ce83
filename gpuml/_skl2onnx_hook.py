"""Registers gpuml's converters with skl2onnx, in whichever order the two are imported.

skl2onnx has no entry points for plug-ins, and takes too long to import for gpuml to do it.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def _register() -> None:
    import_module("gpuml.files.onnx.pipelines").register()


class _PostImportHook:
    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> Any:
        if name != "skl2onnx" or self._is_asking:
            return None
        self._is_asking = True  # The other finders know where it is.
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_asking = False
        if spec is not None and spec.loader is not None:
            spec.loader = _RegisteringLoader(spec.loader)
        return spec


class _RegisteringLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register()


if sys.modules.get("skl2onnx"):
    _register()
else:
    sys.meta_path.insert(0, _PostImportHook())
