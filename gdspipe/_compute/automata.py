"""Turn a regular expression into a table of states, which a GPU thread follows with one lookup for each byte.

The table starts with the class of each of the 256 bytes, and that of the end of the text, which is the last class.
Then comes a row for each state, with its next state for each class. State 0 means a match, and state 1 is the start.
"""

import functools
from collections.abc import Iterable

import numpy as np

from gdspipe._compute.regex_syntax import WORD, Tree, Unsupported, parse

_MOST_STATES = 2000
_MOST_STEPS = 1_000_000  # This bounds the work on a pattern whose table would be too large, to about half a second.
_MATCHED, _END = 0, 256
State = tuple[frozenset[int], str]
"""The places in the pattern that the text has reached, and what came last: nothing, a word's byte or another."""


@functools.lru_cache(256)
def automaton(pattern: str) -> np.ndarray | None:
    """None if only RE2 can match this pattern."""
    try:
        return _Graph(parse(pattern)).table()
    except (Unsupported, RecursionError):
        return None


class _Graph:
    """The pattern as numbered places. Each has a test, on the next byte or on the position, and places that follow."""

    def __init__(self, tree: Tree) -> None:
        self._places: list[tuple[Tree | None, list[int]]] = [(None, [])]  # Place 0 is the end of the pattern.
        self._steps = 0
        self._first = self._add(tree, _MATCHED)

    def _place(self, test: Tree | None, following: Iterable[int]) -> int:
        self._places.append((test, list(following)))
        if len(self._places) > 5 * _MOST_STATES:
            raise Unsupported
        return len(self._places) - 1

    def _add(self, tree: Tree, then: int) -> int:
        """The place from which `tree` leads on to `then`."""
        if tree.kind == "either":
            return self._place(None, [self._add(part, then) for part in tree.parts])
        if tree.kind == "sequence":
            return functools.reduce(lambda after, part: self._add(part, after), reversed(tree.parts), then)
        if tree.kind != "repeat":
            return self._place(tree, [then])
        (part,), start = tree.parts, then
        if tree.most is None:
            start = self._place(None, [then])
            self._places[start][1].append(self._add(part, start))
        for _ in range((tree.most or 0) - tree.least):
            start = self._place(None, [self._add(part, start), then])
        for _ in range(tree.least):
            start = self._add(part, start)
        return start

    def _after(self, state: State, byte: int) -> State | None:
        """None if the pattern has matched before this byte. A match may also start at any byte."""
        places, last = state
        holds = {"start": last == "nothing", "end": byte == _END, "word_edge": (last == "word") != (byte in WORD)}
        waiting, seen, reached = [self._first, *places], set(), set[int]()
        while waiting:
            if (place := waiting.pop()) not in seen:
                seen.add(place)
                test, following = self._places[place]
                if test and test.kind == "byte":
                    reached.update(following if byte in test.allowed else ())
                elif not test or holds[test.kind]:
                    waiting += following
        self._steps += len(seen)
        return None if _MATCHED in seen else (frozenset(reached), "word" if byte in WORD else "other")

    def table(self) -> np.ndarray:
        sets = [WORD, *{test.allowed for test, _ in self._places if test}]
        kinds = [tuple(byte in each for each in sets) for byte in range(256)]  # Bytes of one kind are one class.
        examples = {kind: byte for byte, kind in enumerate(kinds)}
        classes, tried = {kind: number for number, kind in enumerate(examples)}, [*examples.values(), _END]
        states: list[State] = [(frozenset(), "nothing")]
        numbers: dict[State | None, int] = {None: _MATCHED, states[0]: 1}
        rows = [_MATCHED] * len(tried)
        for state in states:
            for after in (self._after(state, byte) for byte in tried):
                if after and after not in numbers:
                    numbers[after] = len(numbers)
                    states.append(after)
                rows.append(numbers[after])
            if len(states) > _MOST_STATES or self._steps > _MOST_STEPS:
                raise Unsupported
        return np.array([*(classes[kind] for kind in kinds), len(classes), *rows], np.uint16)
