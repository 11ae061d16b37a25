"""What a worker holds for one run between its tasks, such as hash tables and decoded shards.

The client has each worker compute its `RunMemory` as a Dask task, and keeps the future. So Dask drops the memory when
the run ends or its client dies. Nothing may depend on it being there, since a worker can be lost at any time.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import distributed

T = TypeVar("T")
_lock = threading.Lock()
_memories: weakref.WeakValueDictionary[tuple[str, str], "RunMemory"] = weakref.WeakValueDictionary()


class RunMemory:
    def __init__(self) -> None:
        self._values: dict[str, tuple[str, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Dask may spill or copy a task's result, but what lives on a device cannot travel."""
        return RunMemory, ()

    def get(self, name: str, version: str, make: Callable[[], T]) -> T:
        """The value of this name. One of another version, as from an earlier plan, is replaced."""
        with _lock:
            if name not in self._values or self._values[name][0] != version:
                self._values[name] = version, make()
            return self._values[name][1]


def run_memory(token: str) -> RunMemory:
    """This worker's memory for the run with this token."""
    with _lock:
        return _memories.setdefault((token, distributed.get_worker().address), RunMemory())
