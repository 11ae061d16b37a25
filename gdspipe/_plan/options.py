"""A run's options, once they have been checked."""

import dataclasses
import functools
import json
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from gdspipe import _expr
from gdspipe._model import Cache, JsonObject, ReadOptions
from gdspipe._pipeline.spec import Spec
from gdspipe._placement import Affinity


@dataclass(frozen=True)
class Options:
    sources: tuple[str, ...]
    out: Path | None = None
    parts_dirs: tuple[str, ...] = ()
    read: ReadOptions = field(default_factory=ReadOptions)
    columns: tuple[str, ...] | None = None
    filter: _expr.Expression | None = None
    pipeline: Spec | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None
    engine: str = "auto"
    io: str = "auto"
    gpu_memory: int | None = None
    affinity: Affinity = "balanced"
    same_path: str | None = None
    shard_size: int | None = None  # By default it depends on the data and the cluster.
    quarantine: bool = False
    max_rejects: int | float | None = None  # a count, or a share
    compression: str = "snappy"
    new_source: str | None = None
    new_columns: str | None = None  # Unless it is given, a new column fails a run, or a table's output is built again.
    snapshot: int | None = None
    cache: Cache = field(default_factory=lambda: Cache(uuid.uuid4().hex))
    overwrite: bool = False
    allow_empty: bool = False
    tables: str | None = None
    history: tuple[str, ...] = ()
    partition_by: tuple[str, ...] = ()
    rows_per_file: int | None = None
    is_profile: bool = False
    stored_types: pa.Schema | None = None  # those that some columns must have, for a join's table

    @property
    def lays_out(self) -> bool:
        """Whether the parts are cut by other rules than by the shards."""
        return bool(self.partition_by or self.rows_per_file)

    @property
    def looks_across(self) -> bool:
        return bool(self.pipeline and self.pipeline.looks_across)

    @functools.cached_property
    def deciding_rows(self) -> JsonObject:
        """The options that a repeated command may not change, as the journal has them. Unset ones are left out."""
        found = dataclasses.asdict(self.read) | {"columns": self.columns, "filter": self.filter and self.filter.text}
        found |= {"partition_by": self.partition_by, "rows_per_file": self.rows_per_file}
        found |= {"parts_dir": bool(self.parts_dirs) or None}
        if self.pipeline:
            found |= {**self.pipeline.fingerprints(), "score": self.pipeline.definition.scoring or None}
        return json.loads(json.dumps({name: value for name, value in found.items() if value not in (None, ())}))
