"""Refuse statistics that would hand a model its own target, under whatever name that has come to go."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from gdspipe._compute.types import is_plain
from gdspipe._pipeline.steps import External, Step


@dataclass(frozen=True, eq=False)
class _Values:
    """What a column holds between two steps that write it."""

    name: str
    dtype: pa.DataType
    parents: tuple["_Values", ...] = ()

    def lineage(self) -> set["_Values"]:
        """These, and all that they were computed from."""
        found, waiting = set(), [self]
        while waiting:
            if (values := waiting.pop()) not in found:
                found.add(values)
                waiting += values.parents
        return found

    def determiners(self) -> list["_Values"]:
        """These, and the numbers that alone decide them, as a rating decides `rating >= 4`."""
        found = [self]
        while len(parents := found[-1].parents) == 1 and _is_number(parents[0].dtype):
            found.append(parents[0])
        return found


def _is_number(dtype: pa.DataType) -> bool:
    """Text and structs may hold features beside the target."""
    return is_plain(dtype) or pa.types.is_decimal(dtype)


class Leak(NamedTuple):
    number: int  # of the operator
    column: str
    target: str


class LeakGuard:
    """A target is a column named `label`, or one that an operator calls so, anywhere in the pipeline."""

    def __init__(self, steps: Sequence[Step]) -> None:
        """`steps` is the builder's list, which grows."""
        self._steps = steps
        self._targets: list[tuple[int, str]] = []  # each with the number of steps before it
        self._features: list[tuple[int, str, int]] = []

    def add_target(self, name: str) -> None:
        self._targets.append((len(self._steps), name))

    def add_features(self, names: Iterable[str], number: int) -> None:
        """Columns whose statistics the operator of that number gives to every row."""
        self._features += [(len(self._steps), name, number) for name in names]

    def first_leak(self, inputs: pa.Schema) -> Leak | None:
        if not self._features:
            return None
        now = {field.name: _Values(field.name, field.type) for field in inputs}
        targets, features = list[_Values](), list[tuple[_Values, int]]()
        for done in range(len(self._steps) + 1):
            targets += [now[name] for at, name in (*self._targets, (done, "label")) if at == done and name in now]
            features += [(now[name], number) for at, name, number in self._features if at == done]
            now |= _written(self._steps[done], now) if done < len(self._steps) else {}
        telling = {values: target for target in dict.fromkeys(targets) for values in target.determiners()}
        for values, number in features:
            if told := next((each for each in telling if each in values.lineage()), None):
                return Leak(number, values.name, telling[told].name)
        return None


def _written(step: Step, now: dict[str, _Values]) -> dict[str, _Values]:
    """Nothing is known of what a join or a function adds, and a column that a function keeps is taken as it was."""
    if isinstance(step, External):
        return {field.name: _Values(field.name, field.type) for field in step.writes if field.name not in step.reads}
    return {
        field.name: _Values(
            field.name, field.type, tuple(now[name] for name in step.parents(field.name) if name in now)
        )
        for field in step.writes
    }
