"""One schema for all files, fixed before any is read, and the rule for each text column."""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from gdspipe import _types
from gdspipe._errors import DataError
from gdspipe._model import FOLDERS, Layout, ReadOptions
from gdspipe._sources import partitions
from gdspipe._sources.conversions import INDEX
from gdspipe._text import shapes, values
from gdspipe._text.doubts import doubt_about, settle_decimal_mark
from gdspipe._text.json_lines import for_json
from gdspipe._text.records import MAX_COLUMNS
from gdspipe._text.shapes import Shape, Shapes
from gdspipe._text.values import Rule
from gdspipe._words import expand, listed


class Holder(NamedTuple):
    """One kind of file that has a column."""

    name: str  # as those files spell it
    dtype: pa.DataType
    path: str
    family: str | None  # if it is text


@dataclass(frozen=True)
class Frozen:
    """The types that an output or a fit already has."""

    schema: pa.Schema
    untyped: frozenset[_types.Path]  # columns and fields that are text only because they have had no value
    keep: bool  # its columns are there even if no file has them


@dataclass
class SourceSchema:
    """Every column of the sources. What is wrong with one matters only if the job reads it."""

    types: dict[str, pa.DataType] = field(default_factory=dict)
    spellings: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of the names that files write in another case
    shapes: dict[str, Shapes] = field(default_factory=dict)  # by family
    rules: dict[str, dict[str, Rule]] = field(default_factory=dict)  # by family and spelling; hidden columns too
    hidden: set[str] = field(default_factory=set)  # nameless and so far empty: checked, but not kept
    declared: set[str] = field(default_factory=set)
    untyped: set[_types.Path] = field(default_factory=set)  # no sample held a value
    witnesses: dict[str, str] = field(default_factory=dict)  # a file that has the column
    troubles: dict[str, str] = field(default_factory=dict)
    notices: dict[str, str] = field(default_factory=dict)

    def select(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, self.types[name]) for name in names])

    def spelled(self, names: Iterable[str]) -> set[str]:
        """These columns' names in every file."""
        return {spelling for name in names for spelling in self.spellings.get(name, (name,))}


def fix_schema(
    layouts: Mapping[Layout, str],
    evidence: Mapping[str, Shapes],
    folders: Mapping[str, Mapping[str | None, str]],
    json_keys: Collection[frozenset[str]],
    options: ReadOptions,
    frozen: Frozen | None,
) -> SourceSchema:
    """`layouts` and each folder value map to a file that has them, for messages. `json_keys` has some files' keys."""
    in_folders = {key: partitions.evidence(list(found), options) for key, found in folders.items()}
    families = {**evidence, FOLDERS: in_folders}
    result = SourceSchema(shapes={key: settle_decimal_mark(key, found, options) for key, found in families.items()})
    known = {column.name: column.type for column in frozen.schema} if frozen else {}

    found = [holder for layout, path in layouts.items() for holder in _columns(layout, path, result, options, frozen)]
    for key, shape in result.shapes[FOLDERS].items():
        found.append(Holder(key, _stored_type(shape, options), next(iter(folders[key].values())), FOLDERS))
    together = [known, *json_keys, *([key] for key in folders), *filter(None, map(column_names, layouts))]
    same = _case_variants([*known, *(holder.name for holder in found)], together)
    holders: dict[str, list[Holder]] = {name: [] for name in known} if frozen and frozen.keep else {}
    for holder in found:
        holders.setdefault(same.get(holder.name, holder.name), []).append(holder)
    if len(holders) > MAX_COLUMNS:
        raise DataError(f"The sources have {len(holders):,} columns between them, and the limit is {MAX_COLUMNS:,}.")

    declared = _declared(options, holders, layouts, result)
    result.declared = set(declared)
    for name, held in holders.items():
        fixed = declared.get(name) or known.get(name)
        result.types[name] = _fixed(name, fixed, held, result) if fixed else _merged(name, held, result)
        result.witnesses[name] = held[0].path if held else ""
        if any(holder.name != name for holder in held):
            result.spellings[name] = tuple(dict.fromkeys([name, *(holder.name for holder in held)]))
            result.notices[name] = f"is also spelled {listed(map(repr, result.spellings[name][1:]))}, in other files"
        if name not in declared:
            _note_untyped(name, held, result, frozen if fixed else None)
        is_fixed = bool(fixed) and (name,) not in result.untyped
        for spelling, family in {(holder.name, holder.family) for holder in held if holder.family}:
            shape = result.shapes[family][spelling]
            rule = _rule(shape, result.types[name], family, options, fixed=is_fixed, declared=name in declared)
            result.rules.setdefault(family, {})[spelling] = rule
            if not fixed and (doubt := doubt_about(shape, families[family][spelling], family, options)):
                result.notices.setdefault(name, f"{doubt.fact} ({doubt.way_out})")
    for key, texts in folders.items():
        name = same.get(key, key)
        for text in partitions.misfits(list(texts), result.rules[FOLDERS][key], options)[:1]:
            result.troubles[name] = f"{texts[text]}: its folder value {text!r} does not fit {result.types[name]}."
    _hide_spare_columns(layouts, result, known, frozen is not None)
    return result


def column_names(layout: Layout) -> Sequence[str] | None:
    """None for JSON, whose records each have their own."""
    return layout.schema.names if layout.schema is not None else layout.dialect.names if layout.dialect else None


def disputed_columns(layouts: Iterable[Layout]) -> tuple[str, ...]:
    """Columns whose types in Parquet and ORC files have nothing in common."""
    found: dict[str, set[pa.DataType]] = {}
    for layout in layouts:
        for column in layout.schema or ():
            with contextlib.suppress(DataError):
                found.setdefault(column.name, set()).add(_types.standard(column.type))
    pairs = ((name, pair) for name, types in found.items() for pair in itertools.combinations(types, 2))
    return tuple(dict.fromkeys(name for name, pair in pairs if _types.common(*pair) is None))


def missing_columns(
    layouts: Mapping[Layout, str], json_keys: Mapping[frozenset[str], str], schema: SourceSchema, names: Sequence[str]
) -> str | None:
    """A notice of the columns that some files lack. One JSON file's records lack keys as a matter of course."""
    kinds: list[tuple[Collection[str], str]]
    kinds = [(column_names(layout) or schema.shapes.get(layout.family, ()), path) for layout, path in layouts.items()]
    elsewhere = frozenset().union(*json_keys)
    kinds += [({*names} - elsewhere | keys, path) for keys, path in json_keys.items()]
    lacking: dict[str, str] = {}
    for own, path in kinds:
        has = {*own, *schema.shapes[FOLDERS]}
        lacking |= {name: path for name in names if name not in lacking and has.isdisjoint(schema.spelled([name]))}
    if not lacking:
        return None
    return (
        f"Some files lack these columns, which are null there: {listed(lacking, 20)}. One such file is "
        f"{next(iter(lacking.values()))} (--columns leaves them out)."
    )


def _case_variants(names: Sequence[str], together: Iterable[Collection[str]]) -> dict[str, str]:
    """Names that differ only in case are one column, under the first spelling, unless some file has two of them."""
    alike: dict[str, dict[str, None]] = defaultdict(dict)
    for name in names:
        alike[name.lower()][name] = None
    groups = [list(group) for group in alike.values() if len(group) > 1]
    files = [set(own) for own in together] if groups else []
    seen = set().union(*files)
    merged = (group for group in groups if seen.issuperset(group) and all(len(own & {*group}) < 2 for own in files))
    return {name: group[0] for group in merged for name in group}


def _columns(
    layout: Layout, path: str, result: SourceSchema, options: ReadOptions, frozen: Frozen | None
) -> Iterator[Holder]:
    if layout.schema is None:
        found = result.shapes.get(layout.family, {})
        for name in layout.dialect.names if layout.dialect else found:
            yield Holder(name, _stored_type(found[name], options), path, layout.family)
        return
    for column in layout.schema:
        if (
            frozen
            and frozen.keep
            and (column.name, INDEX) in layout.conversions
            and column.name not in frozen.schema.names
        ):
            continue  # an index is no reason to refuse a file that has every column of the output
        try:
            yield Holder(column.name, _types.standard(column.type), path, None)
        except DataError as error:
            result.troubles[column.name] = f"{path}: column {column.name!r} is {error}.\n--columns leaves it out."
            yield Holder(column.name, pa.null(), path, None)


def _stored_type(shape: Shape, options: ReadOptions) -> pa.DataType:
    return pa.null() if shapes.undecided(shape) else shapes.inferred_rule(shape, options).dtype


def _declared(
    options: ReadOptions, holders: dict[str, list[Holder]], layouts: Mapping[Layout, str], result: SourceSchema
) -> dict[str, pa.DataType]:
    """Types by column. A name beats a glob, and a later glob an earlier one."""
    json_file = next((path for layout, path in layouts.items() if layout.format in ("json", "jsonl")), None)
    declared: dict[str, pa.DataType] = {}
    for pattern, name in sorted(options.types, key=lambda pair: pair[0] in holders):
        if json_file and pattern not in holders and not set(pattern) & set("*?["):  # a key too rare for the samples
            holders[pattern] = [Holder(pattern, pa.null(), json_file, "json")]
            result.shapes["json"] = result.shapes.get("json", {}) | {pattern: values.allowed(options)}
        declared |= dict.fromkeys(expand([pattern], list(holders), "--type"), _types.parse_type(name))
    return declared


def _fixed(name: str, target: pa.DataType, held: list[Holder], result: SourceSchema) -> pa.DataType:
    for _, dtype, path, family in held:
        parsed = values.is_text(dtype) and not pa.types.is_nested(target) and name in result.declared
        if not (family or parsed or _types.may_cast(dtype, target)):
            result.troubles.setdefault(
                name,
                f"{path}: column {name!r} is {dtype}, which cannot become {target} without loss.\n"
                "Mend or leave out that file, or start afresh with --overwrite.",
            )
    return target


def _merged(name: str, held: list[Holder], result: SourceSchema) -> pa.DataType:
    merged, witness = pa.null(), ""
    for _, dtype, path, _ in held:
        both = _types.common(merged, dtype)
        if both is None:
            textual = all(other.family or not pa.types.is_nested(other.dtype) for other in held)
            if not (textual and any(other.family for other in held)):
                result.troubles.setdefault(
                    name,
                    f"Column {name!r} is {merged} in {witness}, but {dtype} in {path}.\n"
                    f"--type {name + '=string'!r} reads both as text, and --columns leaves it out.",
                )
            result.notices[name] = f"is {merged} in {witness} but {dtype} in {path}, so it is read as text"
            return pa.string()
        merged, witness = both, witness if both == merged else path
    return pa.string() if pa.types.is_null(merged) else merged


def _note_untyped(name: str, held: list[Holder], result: SourceSchema, frozen: Frozen | None) -> None:
    """What has had no value is stored as text. That is no evidence, so numbers that come later must not become text."""
    if frozen:
        untyped = {path for path in _types.leaf_types(result.types[name], (name,)) if path in frozen.untyped}
    else:
        untyped = {path for path, leaf in _types.leaf_types(result.types[name], (name,)).items() if leaf == pa.string()}
    for holder in held if untyped else ():
        shape = result.shapes[holder.family][holder.name] if holder.family else None
        natural = holder.dtype if shape is None else shapes.with_null_leaves(shape, holder.dtype)
        for path, leaf in _types.leaf_types(natural, (name,)).items():
            settled = set() if pa.types.is_null(leaf) else {known for known in untyped if path[: len(known)] == known}
            if frozen and settled and (leaf != pa.string() or path not in settled):
                result.troubles.setdefault(
                    name,
                    f"{holder.path}: {'.'.join(filter(None, path))!r} is {leaf} here, but it was stored as text, "
                    "when it had no value at all.\nStart afresh with --overwrite to give it this type"
                    + (f", or keep it as text with --type {name + '=string'!r}." if settled == {(name,)} else "."),
                )
            untyped -= settled
    result.untyped |= untyped


def _rule(shape: Shape, target: pa.DataType, family: str, options: ReadOptions, *, fixed: bool, declared: bool) -> Rule:
    options = for_json(options) if family == "json" else options
    if fixed:
        return shapes.fixed_rule(target, shape, options, declared=declared)
    rule = shapes.inferred_rule(shape, options)
    if shapes.undecided(shape):
        return Rule(rule.spelling, target)
    textual = rule.spelling in values.ONLY_TEXT or (values.is_text(target) and rule.dtype != target)
    return Rule("text", target) if textual else rule


def _hide_spare_columns(
    layouts: Mapping[Layout, str], result: SourceSchema, known: Collection[str], frozen: bool
) -> None:
    """A separator at the end of every line makes no column, unless a value turns up after it."""
    for layout in layouts:
        for name in layout.dialect.names[::-1][: layout.dialect.spare] if layout.dialect else ():
            rule = result.rules[layout.family][name]
            if (name,) in result.untyped and name not in known and rule.spelling == "empty":
                result.hidden.add(name)
                result.rules[layout.family][name] = Rule("empty", rule.dtype, fixed=frozen)
    for name in result.hidden:
        del result.types[name]
        result.untyped.remove((name,))
