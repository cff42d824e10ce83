"""Putting off an import that a library makes and the command does not need."""

import sys
from importlib.util import find_spec, module_from_spec
from typing import Any


def defer(name: str) -> None:
    """Let `import name` succeed at once, and run the module when it is first asked for something.
    `importlib.util.LazyLoader` will not do: an import statement is enough to set it off."""
    if name in sys.modules or (spec := find_spec(name)) is None or (loader := spec.loader) is None:
        return
    module = module_from_spec(spec)

    def run_and_get(attribute: str) -> Any:
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, attribute)

    vars(module)["__getattr__"] = run_and_get
    sys.modules[name] = module
