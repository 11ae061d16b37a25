"""A program's legs: the steps between those that look across rows, for which the job exchanges the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._frame import CARRIED, ROW_KEY, SUBSET, Frame
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.program import Applied, Program, subset
from gdspipe._pipeline.steps import Chain, Step
from gdspipe._pipeline.storage import Tables


@dataclass(frozen=True)
class Leg:
    """Its subsets stay together, in source order. It can stand for a `Program` in fitting and in the last pass."""

    program: Program
    chain: Chain
    wanted: frozenset[str]  # the columns that are of use after it
    is_first: bool = False  # whether its batches are the source's
    unsplit_subset: int = 0  # that of the source's rows in scoring, where there is no split

    @property
    def tables(self) -> Tables | None:
        return self.program.tables

    @property
    def subsets(self) -> tuple[str, ...]:
        return self.program.subsets

    @property
    def shuffle_seed(self) -> int | None:
        return self.program.shuffle_seed

    def _entered(self, compute: Compute, frame: Frame) -> Frame:
        if not self.is_first:
            return frame.select([name for name in frame.schema.names if name in self.chain.reads or name in _KEPT])
        frame, numbers = self.program.with_subsets(compute, frame)
        frame = frame.select([name for name in frame.schema.names if name in self.chain.reads])
        if numbers is None and self.program.needs_history:
            numbers = compute.xp.full(frame.num_rows, self.unsplit_subset, np.int32)
        if numbers is None:
            return frame
        frame = frame.with_column(SUBSET, pa.int32(), compute.column(numbers, None, pa.int32()))
        has_strays = self.program.split and not self.program.split.fractions
        return compute.filter(frame, compute.between(numbers, 0, len(self.subsets))) if has_strays else frame

    def run(self, compute: Compute, frame: Frame) -> Batch:
        """The frame must have rows."""
        return self.chain.run(compute, self._entered(compute, frame), self.tables)

    def output(self, batch: Batch) -> Frame:
        """What goes into the exchange, of a batch that has rows."""
        return batch.frame(sorted(self.wanted | batch.columns.keys() & _KEPT))

    def apply(self, compute: Compute, frame: Frame, *, may_mix: bool = False) -> Applied:
        return self.program.parted(self.run(compute, frame), may_mix=may_mix)

    def to_fit_on(self, compute: Compute, frame: Frame, names: Sequence[str]) -> tuple[Frame, int]:
        frame = self._entered(compute, frame)
        if SUBSET not in frame.schema.names:
            return frame.select(names), frame.num_rows
        first = subset(compute, frame.select([]), compute.values(frame.column(SUBSET), pa.int32()), 0)
        return frame.select([*names, SUBSET]), first.num_rows


_KEPT = frozenset(CARRIED) - {ROW_KEY}  # `ROW_KEY` goes once no step reads it.
Transform = Program | Leg


def legs_of(program: Program) -> list[Leg]:
    """Every other one, from the second, is a single step that looks across rows."""
    runs: list[list[Step]] = [[]]
    for step in program.chain.steps:
        if step.across is None:
            runs[-1].append(step)
        else:
            runs += [[step], []]
    legs, wanted = list[Leg](), frozenset(program.schema.names)
    for number, steps in reversed(list(enumerate(runs))):
        legs.insert(0, Leg(program, Chain.toward(wanted, steps), wanted, is_first=not number))
        wanted = legs[0].chain.reads
    return legs
