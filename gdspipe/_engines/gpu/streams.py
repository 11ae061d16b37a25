"""The streams of a worker's lanes, lent to one task at a time."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator

from rmm.pylibrmm.stream import CudaStreamFlags, Stream

_STUCK_SECONDS = 5


class Streams:
    """They live as long as the process, since buffers that outlive a task are freed on theirs."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._every = [Stream(flags=CudaStreamFlags.NON_BLOCKING) for _ in range(count)]
        self._free: queue.LifoQueue[Stream] = queue.LifoQueue()
        self._lent: dict[int, Callable[[], bool]] = {}  # by stream, whether its task's run has given it up
        self._lock = threading.Lock()
        for stream in self._every:
            self._free.put(stream)

    @property
    def busy(self) -> bool:
        return bool(self._lent)

    @contextlib.contextmanager
    def lend(self, abandoned: Callable[[], bool] = lambda: False) -> Iterator[Stream]:
        stream = self._wait()
        with self._lock:
            self._lent[id(stream)] = abandoned
        try:
            yield stream
        finally:
            with self._lock:
                if self._lent.pop(id(stream), None):
                    self._free.put(stream)

    def _wait(self) -> Stream:
        """A task of a stopped run may be stuck in a user's function for good. A new stream then takes its place."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self._free.get(timeout=_STUCK_SECONDS)
            with self._lock:
                for stuck in [key for key, abandoned in self._lent.items() if abandoned()]:
                    del self._lent[stuck]
                    self._every.append(Stream(flags=CudaStreamFlags.NON_BLOCKING))
                    self._free.put(self._every[-1])
