"""What a job reads from every shard, and what reading can show to be wrong with that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from gdspipe._expr import Bound
from gdspipe._frame import ROW_KEY
from gdspipe._model import JSON, ReadOptions, SourceFile
from gdspipe._text.shapes import Shapes, TextSchema
from gdspipe._text.values import Rule


@dataclass(frozen=True)
class Reading:
    schema: pa.Schema  # the columns to decode
    kept: tuple[str, ...]  # those that outlive the filter
    spellings: dict[str, tuple[str, ...]]  # of the names that some files write in another case
    options: ReadOptions
    text: dict[str, TextSchema]  # by family
    folders: dict[str, Rule]  # Hive columns
    declared: frozenset[str]
    filter: Bound | None = None
    quarantine: bool = False
    row_keys: bool = False  # whether frames carry `ROW_KEY`

    def spelled(self, name: str) -> tuple[str, ...]:
        return self.spellings.get(name, (name,))

    @property
    def stored_names(self) -> set[str]:
        """The columns to decode, in every way that the files spell them."""
        return {spelling for name in self.schema.names for spelling in self.spelled(name)}

    def only_counting(self) -> "Reading":
        """The least reading that finds every record. Arrow's JSON parser needs a column, so it gets an absent one."""
        text = {}
        for family, schema in self.text.items():
            rules = {ROW_KEY: Rule("text", pa.string())} if family == JSON else {}
            text[family] = replace(schema, options=replace(self.options, null=()), rules=rules, projected=True)
        first = pa.schema([self.schema.field(0)])
        return replace(self, schema=first, kept=(), text=text, filter=None, row_keys=False)


@dataclass(frozen=True)
class Findings:
    """What reading has shown that the samples did not, so that the job must be planned again."""

    files: Mapping[int, SourceFile] = field(default_factory=dict)  # by id, with the way in which each must be read
    shapes: tuple[Mapping[str, Shapes], ...] = ()  # of text that outgrew its types, by family
