"""Plain data that changes whenever a Map's function would give other results, and is the same in every process."""

import contextlib
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np
import pyarrow as pa

from gdspipe._store import store

_DEEPEST = 12
_MOST_FILE_BYTES = 64 << 20


def of_function(function: Any) -> tuple[Any, list[Any]]:
    """Its code with the plain values that it names; and its settings, which are whatever else it can be seen to read.

    Settings are the state of objects, the attributes of the user's modules and classes, and the environment variables
    and files that it names. The code of libraries is not followed.
    """
    walk = _Walk()
    return walk.plain(function, 0), walk.settings


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


class _Walk:
    def __init__(self) -> None:
        self.settings: list[Any] = []
        self._names: frozenset[str] = frozenset()  # that the code so far uses, attributes included
        self._seen: dict[int, Any] = {}

    def plain(self, value: Any, depth: int) -> Any:
        inner = functools.partial(self.plain, depth=depth + 1)
        if isinstance(value, str | os.PathLike):
            self._note_named(os.fsdecode(value))
        if isinstance(value, str | bytes | int | float | np.generic | None):
            return repr(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return hashlib.sha256(value.tobytes()).hexdigest()
        if depth > _DEEPEST:
            return name_of(value)
        if inspect.ismodule(value) or inspect.isclass(value):
            self._note_attributes(value)
            return name_of(value)
        if isinstance(value, dict):
            return [[inner(key), inner(item)] for key, item in value.items()]
        if isinstance(value, list | tuple | set | frozenset):
            return [inner(item) for item in (sorted(value, key=repr) if isinstance(value, set | frozenset) else value)]
        if isinstance(value, functools.partial):
            return inner((value.func, value.args, value.keywords))
        if inspect.iscode(value):
            return inner((value.co_code, value.co_consts, value.co_names))
        if inspect.ismethod(value):
            found = inner((value.__func__, getattr(value.__self__, "__dict__", None)))
            self._note_attributes(type(value.__self__))
            return found
        if inspect.isfunction(value):
            in_library = depth and "site-packages" in value.__code__.co_filename
            return name_of(value) if in_library else self._function(value, depth)
        if callable(value) and inspect.ismethod(value.__call__):
            return inner(value.__call__)
        self._note_state(value)
        return name_of(value)

    def _function(self, function: Any, depth: int) -> Any:
        seen, names = inspect.getclosurevars(function), frozenset(_names_in(function.__code__))
        referred = sorted({**seen.globals, **seen.nonlocals}.items())
        before, self._names = self._names, names
        found = self.plain((function.__code__, function.__defaults__, function.__kwdefaults__, referred), depth + 1)
        for name in sorted(names - seen.globals.keys()):  # in its comprehensions and lambdas, or imported inside it
            if name in function.__globals__ and name not in function.__code__.co_names:
                self._note(function.__globals__[name])
            elif name in sys.modules:
                self._note_attributes(sys.modules[name])
        self._names = before | names
        return found

    def _note(self, value: Any, label: str = "") -> None:
        if not isinstance(value, str | int | float | None):
            if id(value) in self._seen:
                return
            self._seen[id(value)] = value
        self.settings.append([label, self.plain(value, 1)])

    def _note_attributes(self, owner: Any) -> None:
        module = owner if inspect.ismodule(owner) else sys.modules.get(owner.__module__)
        name, path = getattr(module, "__name__", ""), getattr(module, "__file__", None) or ""
        if name.partition(".")[0] not in sys.stdlib_module_names and "-packages" not in path:
            for attribute in sorted(self._names):
                value = inspect.getattr_static(owner, attribute, self)
                if value is not self and not attribute.startswith("__"):
                    self._note(getattr(value, "__func__", None) or getattr(value, "fget", value), attribute)

    def _note_state(self, value: Any) -> None:
        """What pickle would send to the workers, but with sets in order. What it cannot send is no setting."""
        if id(value) in self._seen or value is os.environ:
            return
        self._seen[id(value)] = value
        if isinstance(value, pa.Buffer | bytearray):
            self.settings.append(hashlib.sha256(value).hexdigest())
            return
        with contextlib.suppress(TypeError, AttributeError, NotImplementedError):
            reduced = value.__reduce_ex__(4)
            parts = [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
            self.settings.append(self.plain(reduced if isinstance(reduced, str) else parts, 1))
        self._note_attributes(type(value))

    def _note_named(self, text: str) -> None:
        """An environment variable or a file, if the code looks as if it reads one."""
        if self._names & {"environ", "getenv"} and text.isidentifier() and text in os.environ:
            self.settings.append([text, os.environ[text]])
        looks_like_a_file = "." in text and len(text) < 1024
        reads = looks_like_a_file and any(name.startswith(("read", "load", "safe_load")) for name in self._names)
        if reads and store.is_file(text) and store.status(text).st_size <= _MOST_FILE_BYTES:
            self.settings.append(store.sha256(text))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from _names_in(constant)
