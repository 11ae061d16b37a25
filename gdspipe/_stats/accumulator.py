"""The states of keyed statistics, gathered on one device in about the memory that it was given."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from gdspipe._compute import Compute, KeyCounter
from gdspipe._frame import Frame
from gdspipe._stats import Statistic

_MOST_ROWS = 1 << 29  # cuDF groups at most a quarter of the rows that a table can have.


class Accumulator:
    """One thread at a time may add. Every call ends with its lane idle, so the next may come from any lane."""

    def __init__(self, statistics: Mapping[str, Statistic], memory: int) -> None:
        self._statistics, self._memory = statistics, memory
        self._counter: KeyCounter | None = None
        self._states: dict[str, list[Frame]] = defaultdict(list)  # of the statistics that are not counted
        self._bytes = self._rows = 0

    @property
    def names(self) -> list[str]:
        """The statistics that have had a key."""
        return [*(self._counter.names if self._counter else ()), *self._states]

    @property
    def is_full(self) -> bool:
        return bool(self._counter and self._counter.is_full) or self._exceeds(1)

    def _exceeds(self, share: float) -> bool:
        """Merging takes room for several copies, so the states get half of the memory."""
        return self._bytes > share * self._memory / 2 or self._rows > share * _MOST_ROWS

    def add(self, compute: Compute, states: Iterable[tuple[str, Frame]]) -> None:
        counted = []
        for name, state in states:
            if self._statistics[name].is_counted:
                counted.append((name, state))
            else:
                self._states[name].append(state)
                self._bytes, self._rows = self._bytes + compute.nbytes(state), self._rows + state.num_rows
        if counted:
            self._counter = self._counter or compute.counter(self._memory)
            self._counter.add(compute, counted)
        if self._exceeds(1):
            self._compact(compute)
        compute.wait()

    def _compact(self, compute: Compute) -> None:
        """It stays full unless merging frees half of the room, or each later shard would merge it all again."""
        for name in self._states:
            self._states[name] = [self._merged(compute, name)]
        before, merged = (self._bytes, self._rows), [state for (state,) in self._states.values()]
        self._bytes, self._rows = sum(map(compute.nbytes, merged)), sum(state.num_rows for state in merged)
        if self._exceeds(0.5):
            self._bytes, self._rows = before

    def _merged(self, compute: Compute, name: str) -> Frame:
        states = self._states[name]
        merged = states[0] if len(states) == 1 else self._statistics[name].merge(compute, states)
        compute.wait()  # The states are freed on the streams that made them.
        return merged

    def take(self, compute: Compute, name: str) -> Frame:
        """A statistic's state. Nothing may be added after the first."""
        if self._counter and self._statistics[name].is_counted:
            return self._counter.take(compute, name)
        self._states[name] = [self._merged(compute, name)]  # It outlives the caller's work, as another lane may own it.
        return self._states[name][0]
