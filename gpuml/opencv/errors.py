"""Errors that a program's `except cv2.error` catches, if it has imported cv2."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def raise_as_cv2(cls: Class) -> Class:
    """Wrap the public methods that the class itself defines."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_"):
            continue
        if isinstance(member, FunctionType):
            setattr(cls, name, _wrapped(member))
        elif isinstance(member, classmethod | staticmethod):
            setattr(cls, name, type(member)(_wrapped(member.__func__)))
    return cls


def _wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def method(*arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except (ValueError, TypeError, OSError) as error:
            theirs = getattr(sys.modules.get("cv2"), "error", None)
            if theirs is None or isinstance(error, theirs):
                raise
            ours: type = type(error)
            kind, plain = _joined(ours, theirs), error.__reduce__()
            both = kind.__new__(kind, *plain[1])
            vars(both).update(vars(error), plain=plain, msg=str(error), err=str(error))
            raise both.with_traceback(error.__traceback__) from error.__cause__

    return method


@cache
def _joined(ours: type, theirs: type) -> Any:
    """It is pickled as the plain error, since another process cannot look this class up."""
    members = {"__module__": ours.__module__, "__reduce__": lambda self: self.plain}
    return type(ours.__name__, (ours, theirs), members)
