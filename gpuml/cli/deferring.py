"""Putting off an import that a library makes and the command does not need."""

import sys
from importlib import import_module
from threading import Lock
from types import ModuleType
from typing import Any


def defer(name: str) -> None:
    """Let `import name` give a stand-in, which makes an ordinary import when it is first asked for
    something. Only for the command's own process.

    `importlib.util.LazyLoader` will not do: an import statement is enough to set it off."""
    stand_in, lock = ModuleType(name), Lock()

    def forward(attribute: str) -> Any:
        if attribute == "__file__":  # `inspect` asks every module for it.
            raise AttributeError(attribute)
        with lock:
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]
        return getattr(import_module(name), attribute)

    vars(stand_in)["__getattr__"] = forward
    sys.modules.setdefault(name, stand_in)
