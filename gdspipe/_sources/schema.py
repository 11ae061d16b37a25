"""One schema for all files, fixed before any is read, and the rule for each text column."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from gdspipe import _types
from gdspipe._errors import DataError
from gdspipe._model import FOLDERS, Layout, ReadOptions
from gdspipe._text import shapes, values
from gdspipe._text.doubts import doubt_about, settle_decimal_mark
from gdspipe._text.json_lines import for_json
from gdspipe._text.records import MAX_COLUMNS
from gdspipe._text.shapes import Shape, Shapes
from gdspipe._text.values import Rule
from gdspipe._words import expand, listed

Holders = list[tuple[pa.DataType, str, str | None]]
"""For each kind of file that has a column: its type there, one such file, and its family if it is text."""


@dataclass
class SourceSchema:
    """Every column of the sources. What is wrong with one matters only if the job reads it."""

    types: dict[str, pa.DataType] = field(default_factory=dict)
    shapes: dict[str, Shapes] = field(default_factory=dict)  # by family
    rules: dict[str, dict[str, Rule]] = field(default_factory=dict)  # by family; hidden columns too
    hidden: set[str] = field(default_factory=set)  # nameless and so far empty: checked, but not kept
    declared: set[str] = field(default_factory=set)
    undecided: set[str] = field(default_factory=set)  # no sample held a value
    witnesses: dict[str, str] = field(default_factory=dict)  # a file that has the column
    troubles: dict[str, str] = field(default_factory=dict)
    notices: dict[str, str] = field(default_factory=dict)

    def select(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, self.types[name]) for name in names])


def fix_schema(
    layouts: Mapping[Layout, str],
    evidence: Mapping[str, Shapes],
    folders: Mapping[str, Mapping[str | None, str]],
    options: ReadOptions,
    frozen: pa.Schema | None,
    *,
    keep: bool,
) -> SourceSchema:
    """`layouts` and each folder value map to a file that has them, for messages.

    Columns in `frozen` take its types. With `keep`, they are there even if no file has them.
    """
    texts = {key: pa.array(list(found), pa.string()) for key, found in folders.items()}
    in_folders = {key: values.narrow(values.allowed(options), column, options) for key, column in texts.items()}
    families = {**evidence, FOLDERS: in_folders}
    result = SourceSchema(shapes={key: settle_decimal_mark(key, found, options) for key, found in families.items()})

    holders: dict[str, Holders] = {name: [] for name in frozen.names} if frozen and keep else {}
    for layout, path in layouts.items():
        for name, dtype in _columns(layout, path, result, options):
            holders.setdefault(name, []).append((dtype, path, layout.family if layout.schema is None else None))
    for key, shape in result.shapes[FOLDERS].items():
        holders.setdefault(key, []).append((_natural(shape, options), next(iter(folders[key].values())), FOLDERS))
    if len(holders) > MAX_COLUMNS:
        raise DataError(f"The sources have {len(holders):,} columns between them, and the limit is {MAX_COLUMNS:,}.")

    declared = _declared(options, holders, layouts, result)
    result.declared = set(declared)
    for name, held in holders.items():
        fixed = declared.get(name) or (frozen.field(name).type if frozen and name in frozen.names else None)
        result.types[name] = _fixed(name, fixed, held, result) if fixed else _merged(name, held, result)
        result.witnesses[name] = held[0][1] if held else ""
        for family in {family for *_, family in held if family}:
            shape = result.shapes[family][name]
            rule = _rule(shape, result.types[name], family, options, fixed=bool(fixed), declared=name in declared)
            result.rules.setdefault(family, {})[name] = rule
            if not fixed and (doubt := doubt_about(shape, families[family][name], family, options)):
                result.notices.setdefault(name, f"{doubt.fact} ({doubt.way_out})")
    for key, column in texts.items():
        broken = values.convert(column, result.rules[FOLDERS][key], options)[1]
        for text in column.filter(broken).to_pylist()[:1] if broken else ():
            result.troubles[key] = f"{folders[key][text]}: its folder value {text!r} does not fit {result.types[key]}."
    _hide_spare_columns(layouts, result, frozen)
    return result


def disputed_columns(layouts: Iterable[Layout]) -> tuple[str, ...]:
    """Columns whose types in Parquet and ORC files have nothing in common."""
    found: dict[str, set[pa.DataType]] = {}
    for layout in layouts:
        for column in layout.schema or ():
            with contextlib.suppress(DataError):
                found.setdefault(column.name, set()).add(_types.standard(column.type))
    pairs = ((name, pair) for name, types in found.items() for pair in itertools.combinations(types, 2))
    return tuple(dict.fromkeys(name for name, pair in pairs if _types.common(*pair) is None))


def missing_columns(layouts: Mapping[Layout, str], schema: SourceSchema, names: Sequence[str]) -> str | None:
    """A notice of the columns that some files lack. JSON records lack keys as a matter of course."""
    lacking: dict[str, str] = {}
    for layout, path in layouts.items():
        own = layout.schema.names if layout.schema is not None else layout.dialect and layout.dialect.names
        has = set(own or schema.shapes.get(layout.family, ())) | set(schema.shapes[FOLDERS])
        lacking |= {name: path for name in names if name not in has and name not in lacking}
    if not lacking:
        return None
    example = next(iter(lacking.values()))
    return f"Some files lack these columns, which are null there: {listed(lacking, 20)}. One such file is {example}."


def _natural(shape: Shape, options: ReadOptions) -> pa.DataType:
    return pa.null() if shapes.undecided(shape) else shapes.inferred_rule(shape, options).dtype


def _columns(
    layout: Layout, path: str, result: SourceSchema, options: ReadOptions
) -> Iterator[tuple[str, pa.DataType]]:
    if layout.schema is None:
        found = result.shapes.get(layout.family, {})
        for name in layout.dialect.names if layout.dialect else found:
            yield name, _natural(found[name], options)
        return
    for column in layout.schema:
        try:
            yield column.name, _types.standard(column.type)
        except DataError as error:
            result.troubles[column.name] = f"{path}: column {column.name!r} is {error}.\n--columns leaves it out."
            yield column.name, pa.null()


def _declared(
    options: ReadOptions, holders: dict[str, Holders], layouts: Mapping[Layout, str], result: SourceSchema
) -> dict[str, pa.DataType]:
    """Types by column. A name beats a glob, and a later glob an earlier one."""
    json_file = next((path for layout, path in layouts.items() if layout.format in ("json", "jsonl")), None)
    declared: dict[str, pa.DataType] = {}
    for pattern, name in sorted(options.types, key=lambda pair: pair[0] in holders):
        if json_file and pattern not in holders and not set(pattern) & set("*?["):  # a key too rare for the samples
            holders[pattern] = [(pa.null(), json_file, "json")]
            result.shapes["json"] = result.shapes.get("json", {}) | {pattern: values.allowed(options)}
        declared |= dict.fromkeys(expand([pattern], list(holders), "--type"), _types.parse_type(name))
    return declared


def _fixed(name: str, target: pa.DataType, held: Holders, result: SourceSchema) -> pa.DataType:
    for dtype, path, family in held:
        parsed = values.is_text(dtype) and not pa.types.is_nested(target) and name in result.declared
        if not (family or parsed or _types.may_cast(dtype, target)):
            result.troubles.setdefault(
                name,
                f"{path}: column {name!r} is {dtype}, which cannot become {target} without loss.\n"
                "Mend or leave out that file, or start afresh with --overwrite.",
            )
    return target


def _merged(name: str, held: Holders, result: SourceSchema) -> pa.DataType:
    merged, witness = pa.null(), ""
    for dtype, path, _ in held:
        both = _types.common(merged, dtype)
        if both is None:
            textual = all(family or not pa.types.is_nested(other) for other, _, family in held)
            if not (textual and any(family for *_, family in held)):
                result.troubles.setdefault(
                    name,
                    f"Column {name!r} is {merged} in {witness}, but {dtype} in {path}.\n"
                    f"--type {name + '=string'!r} reads both as text, and --columns leaves it out.",
                )
            result.notices[name] = f"is {merged} in {witness} but {dtype} in {path}, so it is read as text"
            return pa.string()
        merged, witness = both, witness if both == merged else path
    if pa.types.is_null(merged):
        result.undecided.add(name)
        return pa.string()
    return merged


def _rule(shape: Shape, target: pa.DataType, family: str, options: ReadOptions, *, fixed: bool, declared: bool) -> Rule:
    options = for_json(options) if family == "json" else options
    if fixed:
        return shapes.fixed_rule(target, shape, options, declared=declared)
    rule = shapes.inferred_rule(shape, options)
    if shapes.undecided(shape):
        return Rule(rule.spelling, target)
    textual = rule.spelling in values.ONLY_TEXT or (values.is_text(target) and rule.dtype != target)
    return Rule("text", target) if textual else rule


def _hide_spare_columns(layouts: Mapping[Layout, str], result: SourceSchema, frozen: pa.Schema | None) -> None:
    """A separator at the end of every line makes no column, unless a value turns up after it."""
    for layout in layouts:
        for name in layout.dialect.names[::-1][: layout.dialect.spare] if layout.dialect else ():
            rule = result.rules[layout.family][name]
            if name in result.undecided and rule.spelling == "empty":
                result.hidden.add(name)
                result.rules[layout.family][name] = Rule("empty", rule.dtype, fixed=frozen is not None)
    for name in result.hidden:
        del result.types[name]
