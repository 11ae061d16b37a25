"""The real fitter and program in this process, on tables in place of files, so that any Arrow type can be tried."""

import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import pyarrow as pa

from gdspipe import Pipeline
from gdspipe._frame import ROW_KEY
from gdspipe._job.fitting import Fitter, Resources
from gdspipe._job.pipelines import read_join_tables
from gdspipe._pipeline.storage import SourceFacts


def bind(pipeline, schema):
    return pipeline._spec.bind(schema, read_join_tables(pipeline._spec))


def restore(folder, schema, pipeline=None):
    return (pipeline or Pipeline())._spec.restored(folder, {}).bind(schema, {})


def shipped(value):
    return cloudpickle.loads(cloudpickle.dumps(value))


class LocalRunner:
    def __init__(
        self, compute, folder, table, shards=2, batch_rows=10**9, memory_budget=2**30, vocabulary_budget=2**30
    ):
        size = max(1, -(-len(table) // shards))
        self.shards = [table[start : start + size] for start in range(0, len(table), size)]
        self.compute, self.folder, self.batch_rows, self.schema = compute, folder, batch_rows, table.schema
        self.scratch, self.memory_budget, self.vocabulary_budget = (
            tempfile.mkdtemp(dir=folder),
            memory_budget,
            vocabulary_budget,
        )
        self.passes, self.tasks = 0, 0

    def batches(self, shard):
        table, first = self.shards[shard], sum(map(len, self.shards[:shard]))
        table = table.append_column(ROW_KEY, pa.array(range(first, first + len(table)), pa.uint64()))
        for row in range(0, len(table), self.batch_rows):
            yield self.compute.from_host(table[row : row + self.batch_rows])

    def over_shards(self, sink):
        lane = SimpleNamespace(compute=self.compute, batch_bytes=0)
        readers = (SimpleNamespace(frames=partial(self.batches, shard), counts=[]) for shard in range(len(self.shards)))
        return [shipped(shipped(sink).consume(lane, None, reader)) for reader in readers]

    def each(self, fns):
        self.tasks += len(fns)
        return [shipped(shipped(fn)(self.compute)) for fn in fns]

    def fit(self, pipeline):
        """As the runtime does: fit in one folder, move it, and restore from there."""
        pipeline = pipeline if isinstance(pipeline, Pipeline) else Pipeline(pipeline)
        self.out, staging = Path(tempfile.mkdtemp(dir=self.folder)), Path(tempfile.mkdtemp(dir=self.folder))
        resources = Resources(Path(self.scratch), self.memory_budget, self.vocabulary_budget, self.each)
        fitter = Fitter(bind(pipeline, self.schema), SourceFacts(), staging, resources)
        while sink := fitter.next_pass(len(self.shards)):
            fitter.learn(self.over_shards(sink))
        self.passes = fitter.passes
        (self.out / "_gdspipe").mkdir()
        self.fitted = staging.rename(self.out / "_gdspipe" / "fitted")
        return restore(self.fitted, self.schema, pipeline)

    def apply(self, program):
        parts, self.unseen = {name: [] for name in program.subsets}, {}
        for shard in range(len(self.shards)):
            for frame in self.batches(shard):
                applied = shipped(program).apply(self.compute, frame.select([*program.needs, ROW_KEY]))
                for name, output in applied.frames.items():
                    assert output.schema == program.schema
                    parts[name].append(self.compute.to_host(output))
                for name, (unseen, total) in applied.misses.unseen.items():
                    self.unseen.setdefault(name, Counter()).update(unseen=unseen, total=total)
        return {name: pa.concat_tables(tables) for name, tables in parts.items()}

    def run(self, pipeline):
        return self.apply(self.fit(pipeline))


def ranked(values, min_count=1, max_size=None):
    """The ids that categorify must give."""
    counts = Counter(value for value in values if value is not None and value == value)
    kept = sorted((value for value in counts if counts[value] >= min_count), key=lambda value: (-counts[value], value))
    return {value: number for number, value in enumerate(kept[: max_size and max_size - 2], 2)}


def encoded(values, ids):
    return [0 if value is None or value != value else ids.get(value, 1) for value in values]
