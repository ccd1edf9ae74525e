"""Pickles calls and results, so that the functions of a script or a notebook share their globals in a worker.

Where the worker has imported the script, its functions and classes go by name, and see what the import has assigned.
They take along only the globals that an import lacks.

Any other function goes by value, with all the globals that it uses. cloudpickle alone would give each call a fresh copy
of those, which would hide what the initializer set. Here they all live in the worker's `__main__`. What the worker has
assigned stays its own, and any other value is replaced only when the client's has changed. The same goes for the
attributes of classes.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from gpuco.client.main_script import MAIN_NAMES, MainScript
from gpuco.client.pickles import Pickler
from gpuco.executor import script_globals
from gpuco.executor.script_globals import CACHED

SHARED_FROM_BYTES = 1 << 15
CODE = (FunctionType, ModuleType, type, classmethod, staticmethod, property)
GLOBALS = 0  # in place of a class's id

Digests = dict[str, bytes | None]  # by name; None for code, which is sent anew each time
Sent = tuple[object, bytes | None]  # a value in the worker, and the digest of the client's that it stands for

_sent_classes: dict[int, type] = {}  # in the client, by id


class _Chunks(list[bytes]):
    """A file that keeps what is written to it. A large array is written in one piece."""

    def write(self, data: Any) -> None:
        self.append(data if isinstance(data, bytes) else memoryview(data).tobytes("A"))


class _Hashing:
    def __init__(self) -> None:
        self.hash = hashlib.sha1(usedforsecurity=False)

    def write(self, data: Any) -> None:
        self.hash.update(pickle.PickleBuffer(data).raw())


def _digests(values: Mapping[str, object]) -> Digests:
    digests: Digests = dict.fromkeys(values)
    for name, value in values.items():
        if not isinstance(value, CODE):
            with contextlib.suppress(Exception):  # cloudpickle leaves out some attributes of a class
                cloudpickle.dump(value.__wrapped__ if isinstance(value, CACHED) else value, file := _Hashing())
                digests[name] = file.hash.digest()
    return digests


def _attributes(of_class: type) -> dict[str, object]:
    return {name: value for name, value in vars(of_class).items() if not name.startswith("__")}


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


class _MainGlobals(dict[str, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _main_globals, ()


def _main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


class _CallPickler(Pickler):
    def __init__(self, file: _Chunks, script: MainScript | None) -> None:
        super().__init__(file)
        self._script = script
        self.globals: dict[str, Any] = {}  # that have gone along
        self.classes: dict[int, type] = {}  # that went by value
        self.by_name: list[object] = []
        self.has_code_by_value = False

    def reducer_override(self, value: object) -> Any:
        if self._script and isinstance(value, (FunctionType, CACHED, type)) and self._script.defines(value):
            self.by_name.append(value)
            return NotImplemented
        if isinstance(value, FunctionType) and (namespace := value.__globals__).get("__name__") in MAIN_NAMES:
            self.globals_ref.setdefault(id(namespace), _MainGlobals())
            self.globals |= script_globals.used_by(value)
            self.has_code_by_value = True
        if isinstance(value, CACHED) and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes[id(value)] = value
        return reduced


def _can_be_sent(value: object, script: MainScript | None) -> bool:
    try:
        _CallPickler(_Chunks(), script).dump(value)
    except Exception:
        return False
    return True


class CallWriter:
    """The client's end. A call is pickled when it is submitted, so later changes do not reach it.

    A call is pickled when it is submitted. Your classes stay the same classes in results and exceptions.

    - A function of another module is imported by name, once in each worker.
    - A function that the import of your script defines sees the globals that this import has assigned, and not your
      later changes. A global that only your guarded code assigns, such as `args`, goes along with each call if it can
      be pickled.
    - Any other function, such as a lambda or one from a notebook, takes its globals along with each call. So load large
      data in the initializer.
    - A global or class attribute that the worker has assigned stays the worker's. Any other follows yours whenever
      yours has changed. So assign what you load, and do not put it into a shared dict.
    - `multiprocessing`'s own queues, locks and shared values cannot be sent. Those of a `multiprocessing.Manager` can.
    """

    def __init__(self, script: MainScript | None = None) -> None:
        """`script` is what the workers have imported."""
        self._script = script
        self._last_large: dict[bytes, bytes] = {}

    def dumps(self, call: object, is_initializer: bool = False) -> list[bytes]:
        pickler = _CallPickler(chunks := _Chunks(), self._script)
        pickler.dump(call)
        is_by_value, reached = pickler.has_code_by_value, script_globals.reached_from(pickler.by_name)
        imported = self._script.names if self._script else set()
        # The worker may well assign its own, so one that cannot be pickled is no reason to fail.
        further = {
            name: value
            for name, value in reached.items()
            if name not in pickler.globals
            and (name not in imported or (is_by_value and not isinstance(value, (*CODE, CACHED))))
            and _can_be_sent(value, self._script)
        }
        pickler.dump(further)
        # With digests of what the initializer may fill, a later lambda replaces that only if the client's has changed.
        used = pickler.globals | (reached if is_initializer else further)
        digests = {class_id: _digests(_attributes(each)) for class_id, each in pickler.classes.items()}
        _sent_classes.update(pickler.classes)
        pickler.dump((digests | {GLOBALS: _digests(used)}, dict(pickler.classes), is_by_value))
        # Many calls with the same large argument then hold one copy of it.
        last = self._last_large
        kept = [last.get(chunk, chunk) if len(chunk) >= SHARED_FROM_BYTES else chunk for chunk in chunks]
        self._last_large = {chunk: chunk for chunk in kept if len(chunk) >= SHARED_FROM_BYTES}
        return kept if self._last_large else [b"".join(kept)]  # pickle's own buffers hold 4 KiB each


class _Namespace:
    """The worker's globals, or a class's attributes, with what the client last sent for each name."""

    def __init__(self, values: Mapping[str, object], assign: Callable[[str, object], object]) -> None:
        self.values, self._assign = values, assign
        self._sent: dict[str, Sent] = {}

    def take_back(self, before: Mapping[str, object], digests: Digests) -> None:
        """Undo what unpickling a call has overwritten, unless the client's value should replace it."""
        for name in digests.keys() & self.values.keys():
            sent, sent_digest = self._sent.get(name, (self, None))
            if name not in before or (before[name] is sent and (digests[name] is None or digests[name] != sent_digest)):
                self._sent[name] = self.values[name], digests[name]
            elif self.values[name] is not before[name]:
                with contextlib.suppress(AttributeError):  # an enum's member
                    self._assign(name, before[name])


class _Globals(_Namespace):
    """Those that importing the script has assigned follow the client's only during a call that came by value."""

    def __init__(self) -> None:
        super().__init__(_main_globals(), _main_globals().__setitem__)
        self._sent = {name: (value, None) for name, value in self.values.items()}
        self._imported_names = set(self.values)
        self._imported: dict[str, Sent] = {}  # set aside while the client's are in place
        self._clients: dict[str, Sent] = {}  # and the other way round, with what calls have done to them

    def take_back(self, before: Mapping[str, object], digests: Digests) -> None:
        earlier = {name: self._sent[name] for name in digests.keys() & self._imported_names}
        super().take_back(before, digests)
        for name, was in earlier.items():
            if self._sent[name][0] is not was[0]:
                self._imported.setdefault(name, was)
                if (kept := self._clients.pop(name, None)) and kept[1] and kept[1] == digests[name]:
                    self._put(name, kept)

    def return_to_imported(self) -> None:
        for name, was in self._imported.items():
            if self.values.get(name, self) is self._sent[name][0]:
                self._clients[name] = self._sent[name]
                self._put(name, was)
        self._imported = {}

    def _put(self, name: str, sent: Sent) -> None:
        self._assign(name, sent[0])
        self._sent[name] = sent


class CallReader:
    """The worker's end."""

    def __init__(self) -> None:
        self._globals = _Globals()
        self._namespaces: dict[int, _Namespace] = {GLOBALS: self._globals}
        self._class_ids: dict[type, int] = {}

    def loads(self, message: bytes) -> Any:
        before = {key: dict(namespace.values) for key, namespace in self._namespaces.items()}
        unpickler = pickle.Unpickler(io.BytesIO(message))
        try:
            call = unpickler.load()
            _main_globals().update(unpickler.load())
            digests, classes, is_by_value = unpickler.load()
        except BaseException:
            for name in _main_globals().keys() - before[GLOBALS].keys():
                del _main_globals()[name]
            _main_globals().update(before[GLOBALS])
            raise
        for class_id, each in classes.items():
            self._class_ids[each] = class_id
            self._namespaces.setdefault(class_id, _Namespace(vars(each), functools.partial(setattr, each)))
        for key, its_digests in digests.items():
            self._namespaces[key].take_back(before.get(key, {}), its_digests)
        if not is_by_value:
            self._globals.return_to_imported()
        return call

    def dumps(self, result: object) -> list[bytes]:
        _ResultPickler(chunks := _Chunks(), self._class_ids).dump(result)
        return chunks


class _ResultPickler(Pickler):
    """It only names the client's own classes, since a copy would replace their methods there."""

    def __init__(self, file: _Chunks, class_ids: dict[type, int]) -> None:
        super().__init__(file)
        self._class_ids = class_ids

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, type) and value in self._class_ids:
            return _sent_class, (self._class_ids[value],)
        return super().reducer_override(value)


def _sent_class(class_id: int) -> type:
    return _sent_classes[class_id]
