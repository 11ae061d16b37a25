"""Bind the options to the sources' schema: what to decode, filter and compute."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from gdspipe._compute import gpu_holds
from gdspipe._compute.exact_keys import is_keyed_on_host
from gdspipe._errors import DataError, GdspipeError, UsageError
from gdspipe._expr import Stats
from gdspipe._formats.hive import folder_values, folders_of
from gdspipe._formats.reading import Reading
from gdspipe._messages import expand, listed
from gdspipe._model import FOLDERS, Layout, ReadOptions
from gdspipe._pipeline.builder import JoinTables
from gdspipe._pipeline.calling import Call
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.storage import Fit
from gdspipe._plan.catalog import Catalog
from gdspipe._plan.options import Options
from gdspipe._plan.schema import SourceSchema
from gdspipe._text.shapes import TextSchema
from gdspipe._types import standard


@dataclass(frozen=True)
class Binding:
    reading: Reading
    program: Program | None  # not yet fitted, unless the user's was
    stored_types: tuple[pa.Field, ...] = ()  # of the columns that are read, as Parquet and ORC files have them
    partition_by: tuple[str, ...] = ()
    new_columns: tuple[str, ...] = ()  # those that a frozen output lacks, whether they are added or ignored

    @property
    def schema(self) -> pa.Schema:
        """The schema of the output."""
        kept = pa.schema([self.reading.schema.field(name) for name in self.reading.kept])
        return self.program.schema if self.program else kept

    @property
    def part_schema(self) -> pa.Schema:
        """The columns that name the folders are not in the parts."""
        return pa.schema([field for field in self.schema if field.name not in self.partition_by])

    @property
    def subsets(self) -> tuple[str, ...]:
        return self.program.subsets if self.program else ("",)

    @functools.cached_property
    def why_not_on_gpu(self) -> str | None:
        program = self.program
        for field in (*self.reading.schema, *self.stored_types, *(program.fields if program else ())):
            if not gpu_holds(field.type):
                return f"cuDF has no type for column {field.name!r} ({field.type}; --columns leaves it out)"
        return None

    def host_columns(self, layout: Layout) -> dict[str, str]:
        """The columns that this job reads from such files and cuDF must not decode, each with the reason."""
        read = self.reading.stored_names
        return {name: reason for name, reason in layout.host_columns if name in read}

    @property
    def host_steps(self) -> Iterator[str]:
        """What the GPU engine hands to pyarrow or pandas, each as a clause."""
        found = [self.reading.filter, *(self.program.expressions if self.program else ())]
        yield from (f"part of `{each.text}` is computed on the host" for each in found if each and each.visits_host)
        for step in self.program.chain.steps if self.program else ():
            types = {field.name: field.type for field in self.program.fields} if self.program and step.across else {}
            if slow := [name for name in step.across or () if is_keyed_on_host(types[name])]:
                yield f"the key {slow[0]!r} ({types[slow[0]]}) is made on the host"
            if isinstance(step, Call) and step.is_scoring:
                yield "a Map is given pandas frames, as it is by `transform`"
            elif isinstance(step, Call) and (field := step.pandas_only):
                yield f"a Map is given pandas frames, since cuDF's cannot hold column {field.name!r} ({field.type})"

    def skips(self, catalog: Catalog, id: int) -> bool:
        """Whether the filter rules out a file by its folders."""
        reading, file, layout = self.reading, catalog.files[id], catalog.contents[id].layout
        if not (reading.filter and reading.folders):
            return False
        stats, own_columns = {}, set(catalog.names(layout) if layout else ())
        for name, text in folders_of(file):
            is_read = name in reading.folders and name in reading.schema.names
            if is_read and own_columns.isdisjoint(reading.spelled(name)):
                value = folder_values((text,), reading.folders[name], reading.schema.field(name).type, reading.options)
                with contextlib.suppress(ValueError, OverflowError):
                    stats[name] = Stats(value[0].as_py(), value[0].as_py(), value.null_count, 1)
        return bool(stats and not reading.filter.may_match(stats))


def bind(
    options: Options, catalog: Catalog, source: SourceSchema, tables: JoinTables, frozen: pa.Schema, fit: Fit | None
) -> Binding:
    """`frozen` and `fit` are those of the output folder if it is to keep them, and otherwise None."""
    everything = source.select(list(source.types))
    chosen = expand(options.columns, everything.names, "--columns") if options.columns else everything.names
    new = [name for name in chosen if name not in frozen.names] if frozen is not None else []
    ignores, adds = frozen is not None and options.new_columns == "ignore", options.new_columns == "add"
    chosen = [name for name in chosen if name in frozen.names] if ignores else chosen
    with _hinting(source):
        condition = options.filter.bind_condition(everything) if options.filter else None
        program = options.pipeline.bind(source.select(chosen), tables, fit) if options.pipeline else None
    kept = program.needs if program else tuple(chosen)
    wanted = list(dict.fromkeys([*kept, *(condition.columns if condition else ())]))
    catalog.require_dense(wanted)
    for name in wanted:
        if frozen is not None and name not in frozen.names and name not in source.errors and (program or not adds):
            add = "" if program else "--new-columns add gives the older rows null, and "
            raise GdspipeError(
                f"{source.example_files[name]}: column {name!r} is new, and the output's schema is frozen"
                f"{', as is its fitted pipeline' if program else ''}.\n"
                f"{add}--new-columns ignore leaves it out. Or start afresh with --overwrite."
            )
    projected = bool(options.columns) or len(wanted) < len(everything) or ignores
    projected = projected or bool(options.pipeline and options.pipeline.fit)
    is_closed = frozen is not None and bool(program or not adds)
    reading = _reading(source, wanted, options.read, projected=projected, frozen=is_closed)
    by_row = bool(program and program.needs_row_keys)
    reading = replace(reading, kept=kept, filter=condition, quarantine=options.quarantine, row_keys=by_row)
    binding = Binding(reading, program, tuple(dict.fromkeys(_stored_types(catalog, source.spelled(wanted)))))
    new_columns = tuple(name for name in new if ignores or name in wanted)
    return replace(
        binding, partition_by=_partition_columns(options.partition_by, binding.schema), new_columns=new_columns
    )


def _partition_columns(patterns: Sequence[str], schema: pa.Schema) -> tuple[str, ...]:
    names = tuple(expand(patterns, schema.names, "--partition-by"))
    for name in names:
        dtype = schema.field(name).type
        if not (pa.types.is_integer(dtype) or dtype in (pa.string(), pa.bool_(), pa.date32())):
            raise UsageError(
                f"--partition-by takes text, integers, booleans and dates, but {name!r} is {dtype}.\n"
                "Derive such a column from it in a pipeline, as with `time::DATE`."
            )
    if len(names) == len(schema):
        raise UsageError("--partition-by names every column, which leaves none for the parts.")
    return names


def _reading(
    source: SourceSchema, names: Sequence[str], options: ReadOptions, *, projected: bool, frozen: bool
) -> Reading:
    """Every row of these columns. Unless it is `projected`, a column that turns up later is wanted too."""
    for name in names:
        if name in source.errors:
            raise GdspipeError(source.errors[name])
    checked = source.spelled(names) | (set() if projected else source.hidden)
    text = {}
    for family, found in source.shapes.items():
        rules = {name: rule for name, rule in source.rules.get(family, {}).items() if name in checked}
        text[family] = TextSchema(options, found, rules, projected, frozen)
    folders, declared = text.pop(FOLDERS).rules, frozenset(source.declared)
    return Reading(source.select(names), tuple(names), source.spellings, options, text, folders, declared)


def _stored_types(catalog: Catalog, names: set[str]) -> Iterator[pa.Field]:
    for field in (field for layout in catalog.stored_layouts for field in layout.schema or () if field.name in names):
        with contextlib.suppress(DataError):
            if not pa.types.is_null(field.type):
                yield pa.field(field.name, standard(field.type))


@contextlib.contextmanager
def _hinting(source: SourceSchema) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        if empty := [path[0] for path in sorted(source.untyped) if len(path) == 1 and path[0] in str(error)]:
            hint = f"No sampled row has a value in {listed(empty)}, so it counts as text; --type gives it a type."
            raise UsageError(f"{error}\n{hint}") from None
        raise
