"""Replaces built-in functions with ones that programs can use in all the same ways."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_by_original: dict[int, Any] = {}
# These classes keep functions of `os` from the time of their import.
_HOLDERS = (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber"), ("subprocess", "_del_safe"))


class StandIn:
    """Like a built-in function and unlike one of Python's, it never becomes a method, and is pickled by its name."""

    __qualname__: str
    __wrapped__: object

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def replace(module: Any, name: str, function: Callable[..., Any]) -> None:
    """Put the function in the place of a module's own. Its frames are left out of tracebacks."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            drop_own_frames(error)
            raise

    original = getattr(module, name)
    stand_in = type(name, (StandIn,), {"__call__": staticmethod(call)})()
    vars(stand_in).update(__name__=name, __qualname__=name, __module__=module.__name__, __wrapped__=original)
    stand_in.__doc__ = original.__doc__
    _by_original[id(original)] = stand_in
    setattr(module, name, stand_in)
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in functions:
            functions.add(stand_in)


def replace_by_method(module: Any, name: str, function: Any) -> None:
    """Do the same with a bound method, which is called in a third of the time.

    The function must ignore its first argument, and call `drop_own_frames`.
    """
    original = getattr(module, name)
    function.__module__, function.__doc__ = module.__name__, original.__doc__
    function.__qualname__ = f"{name}.__func__"  # where cloudpickle finds it, and so does not copy it
    _by_original[id(original)] = method = function.__get__(_Module(module.__name__))
    setattr(module, name, method)


class _Module:
    """A method is pickled as an attribute of its object, and this object as the module."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return __import__, (self._name,)


def drop_own_frames(error: BaseException) -> None:
    """Prepare the error for a bare `raise`. Before Python 3.11 that puts the frames back."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals.get("__package__") == __package__:
        traceback = traceback.tb_next
    error.__traceback__ = traceback


def replace_earlier_references() -> None:
    """Reach `builtins`, and the modules that a `.pth` file has imported. `posix` keeps the real functions."""
    modules = [module for name, module in sys.modules.items() if name != "posix" and not name.startswith("_gpuco")]
    classes = [getattr(sys.modules.get(module), name, None) for module, name in _HOLDERS]
    for holder in (*(module for module in modules if type(module) is type(sys)), *filter(None, classes)):
        values = vars(holder)
        if isinstance(holder, type):
            values = {name: getattr(holder, name, None) for name in values}
        if not _by_original.keys().isdisjoint(map(id, values.values())):
            for name in [name for name, value in values.items() if id(value) in _by_original]:
                setattr(holder, name, _by_original[id(values[name])])
