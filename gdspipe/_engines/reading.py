"""What a job reads from every shard."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from gdspipe._errors import GdspipeError
from gdspipe._expr import Bound
from gdspipe._frame import ROW_KEY
from gdspipe._model import FOLDERS, ReadOptions
from gdspipe._sources.schema import SourceSchema
from gdspipe._text.shapes import TextSchema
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

    @classmethod
    def of(
        cls, source: SourceSchema, names: Sequence[str], options: ReadOptions, *, projected: bool, frozen: bool
    ) -> Reading:
        """Every row of these columns. Unless it is `projected`, a column that turns up later is wanted too."""
        for name in names:
            if name in source.troubles:
                raise GdspipeError(source.troubles[name])
        checked = source.spelled(names) | (set() if projected else source.hidden)
        text = {}
        for family, found in source.shapes.items():
            rules = {name: rule for name, rule in source.rules.get(family, {}).items() if name in checked}
            text[family] = TextSchema(options, found, rules, projected, frozen)
        folders, declared = text.pop(FOLDERS).rules, frozenset(source.declared)
        return cls(source.select(names), tuple(names), source.spellings, options, text, folders, declared)

    def spelled(self, name: str) -> tuple[str, ...]:
        return self.spellings.get(name, (name,))

    def only_counting(self) -> Reading:
        """The least reading that finds every record. Arrow's JSON parser needs a column, so it gets an absent one."""
        text = {}
        for family, schema in self.text.items():
            rules = {ROW_KEY: Rule("text", pa.string())} if family == "json" else {}
            text[family] = replace(schema, options=replace(self.options, null=()), rules=rules, projected=True)
        first = pa.schema([self.schema.field(0)])
        return replace(self, schema=first, kept=(), text=text, filter=None, row_keys=False)
