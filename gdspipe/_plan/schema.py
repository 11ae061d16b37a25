"""One schema for all files, fixed before any is read, and the rule for each text column."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from gdspipe import _types
from gdspipe._errors import DataError
from gdspipe._formats import hive
from gdspipe._formats.parquet.conversions import INDEX
from gdspipe._messages import expand, listed
from gdspipe._model import FOLDERS, JSON, Layout, ReadOptions
from gdspipe._text import shapes, values
from gdspipe._text.ambiguity import ambiguity_of, settle_decimal_mark
from gdspipe._text.json_lines import options_for
from gdspipe._text.records import MAX_COLUMNS
from gdspipe._text.shapes import Shape, Shapes
from gdspipe._text.values import Rule


class FileColumn(NamedTuple):
    """One kind of file that has a column."""

    name: str  # as those files spell it
    dtype: pa.DataType
    path: str
    family: str | None  # None unless they are text


@dataclass(frozen=True)
class Frozen:
    """The types that an output or a fit already has."""

    schema: pa.Schema
    untyped: frozenset[_types.FieldPath]  # columns and fields that are text only because they have had no value
    keep: bool  # whether to keep its columns even if no file has them


@dataclass
class SourceSchema:
    """Every column of the sources. What is wrong with one matters only if the job reads it."""

    types: dict[str, pa.DataType] = field(default_factory=dict)
    spellings: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of the names that files write in another case
    shapes: dict[str, Shapes] = field(default_factory=dict)  # by family
    rules: dict[str, dict[str, Rule]] = field(default_factory=dict)  # by family and spelling; hidden columns too
    hidden: set[str] = field(default_factory=set)  # Nameless, empty columns are checked but not kept.
    declared: set[str] = field(default_factory=set)
    untyped: set[_types.FieldPath] = field(default_factory=set)  # fields for which no sample has a value
    example_files: dict[str, str] = field(default_factory=dict)  # a file that has the column
    errors: dict[str, str] = field(default_factory=dict)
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
    in_folders = {key: hive.evidence(list(found), options) for key, found in folders.items()}
    families = {**evidence, FOLDERS: in_folders}
    result = SourceSchema(shapes={key: settle_decimal_mark(key, found, options) for key, found in families.items()})
    known = {column.name: column.type for column in frozen.schema} if frozen else {}

    found = [each for layout, path in layouts.items() for each in _columns(layout, path, result, options, frozen)]
    for key, shape in result.shapes[FOLDERS].items():
        found.append(FileColumn(key, _stored_type(shape, options), next(iter(folders[key].values())), FOLDERS))
    together = [known, *json_keys, *([key] for key in folders), *filter(None, (layout.names for layout in layouts))]
    same = _case_variants([*known, *(each.name for each in found)], together)
    by_name: dict[str, list[FileColumn]] = {name: [] for name in known} if frozen and frozen.keep else {}
    for each in found:
        by_name.setdefault(same.get(each.name, each.name), []).append(each)
    if len(by_name) > MAX_COLUMNS:
        raise DataError(f"The sources have {len(by_name):,} columns between them, and the limit is {MAX_COLUMNS:,}.")

    declared = _declared(options, by_name, layouts, result)
    result.declared = set(declared)
    for name, in_files in by_name.items():
        fixed = declared.get(name) or known.get(name)
        result.types[name] = _fixed(name, fixed, in_files, result) if fixed else _merged(name, in_files, result)
        result.example_files[name] = in_files[0].path if in_files else ""
        if any(each.name != name for each in in_files):
            result.spellings[name] = tuple(dict.fromkeys([name, *(each.name for each in in_files)]))
            result.notices[name] = f"is also spelled {listed(map(repr, result.spellings[name][1:]))}, in other files"
        if name not in declared:
            _note_untyped(name, in_files, result, frozen if fixed else None)
        is_fixed = bool(fixed) and (name,) not in result.untyped
        for spelling, family in {(each.name, each.family) for each in in_files if each.family}:
            shape = result.shapes[family][spelling]
            rule = _rule(shape, result.types[name], family, options, fixed=is_fixed, declared=name in declared)
            result.rules.setdefault(family, {})[spelling] = rule
            if not fixed and (ambiguity := ambiguity_of(shape, families[family][spelling], family, options)):
                result.notices.setdefault(name, ambiguity)
    for key, texts in folders.items():
        name = same.get(key, key)
        for text in hive.misfits(list(texts), result.rules[FOLDERS][key], options)[:1]:
            result.errors[name] = f"{texts[text]}: its folder value {text!r} does not fit {result.types[name]}."
    _hide_spare_columns(layouts, result, known, frozen is not None)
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


def missing_columns(
    layouts: Mapping[Layout, str], json_keys: Mapping[frozenset[str], str], schema: SourceSchema, names: Sequence[str]
) -> str | None:
    """A notice of the columns that some files lack. It is normal for some records of a JSON file to lack a key."""
    kinds: list[tuple[Collection[str], str]]
    kinds = [(layout.names or schema.shapes.get(layout.family, ()), path) for layout, path in layouts.items()]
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
) -> Iterator[FileColumn]:
    if layout.schema is None:
        found = result.shapes.get(layout.family, {})
        for name in layout.dialect.names if layout.dialect else found:
            yield FileColumn(name, _stored_type(found[name], options), path, layout.family)
        return
    for column in layout.schema:
        is_index = (column.name, INDEX) in layout.conversions
        if is_index and frozen and frozen.keep and column.name not in frozen.schema.names:
            continue  # An index is no reason to refuse a file that has every column of the output.
        try:
            yield FileColumn(column.name, _types.standard(column.type), path, None)
        except DataError as error:
            result.errors[column.name] = f"{path}: column {column.name!r} is {error}.\n--columns leaves it out."
            yield FileColumn(column.name, pa.null(), path, None)


def _stored_type(shape: Shape, options: ReadOptions) -> pa.DataType:
    return pa.null() if shapes.undecided(shape) else shapes.inferred_rule(shape, options).dtype


def _declared(
    options: ReadOptions, by_name: dict[str, list[FileColumn]], layouts: Mapping[Layout, str], result: SourceSchema
) -> dict[str, pa.DataType]:
    """Types by column. A name beats a glob, and a later glob an earlier one."""
    json_file = next((path for layout, path in layouts.items() if layout.family == JSON), None)
    declared: dict[str, pa.DataType] = {}
    for pattern, name in sorted(options.types, key=lambda pair: pair[0] in by_name):
        if json_file and pattern not in by_name and not set(pattern) & set("*?["):  # The samples may miss a key.
            by_name[pattern] = [FileColumn(pattern, pa.null(), json_file, JSON)]
            result.shapes[JSON] = result.shapes.get(JSON, {}) | {pattern: values.allowed(options)}
        declared |= dict.fromkeys(expand([pattern], list(by_name), "--type"), _types.parse_type(name))
    return declared


def _fixed(name: str, target: pa.DataType, in_files: list[FileColumn], result: SourceSchema) -> pa.DataType:
    for _, dtype, path, family in in_files:
        parsed = values.is_text(dtype) and not pa.types.is_nested(target) and name in result.declared
        if not (family or parsed or _types.may_cast(dtype, target)):
            result.errors.setdefault(
                name,
                f"{path}: column {name!r} is {dtype}, which cannot become {target} without loss.\n"
                "Mend or leave out that file, or start afresh with --overwrite.",
            )
    return target


def _merged(name: str, in_files: list[FileColumn], result: SourceSchema) -> pa.DataType:
    merged, example = pa.null(), ""
    for _, dtype, path, _ in in_files:
        both = _types.common(merged, dtype)
        if both is None:
            textual = all(other.family or not pa.types.is_nested(other.dtype) for other in in_files)
            if not (textual and any(other.family for other in in_files)):
                result.errors.setdefault(
                    name,
                    f"Column {name!r} is {merged} in {example}, but {dtype} in {path}.\n"
                    f"--type {name + '=string'!r} reads both as text, and --columns leaves it out.",
                )
            result.notices[name] = f"is {merged} in {example} but {dtype} in {path}, so it is read as text"
            return pa.string()
        merged, example = both, example if both == merged else path
    return pa.string() if pa.types.is_null(merged) else merged


def _note_untyped(name: str, in_files: list[FileColumn], result: SourceSchema, frozen: Frozen | None) -> None:
    """A field with no value is stored as text for want of evidence, so numbers that come later must be refused."""
    if frozen:
        untyped = {path for path in _types.leaf_types(result.types[name], (name,)) if path in frozen.untyped}
    else:
        untyped = {path for path, leaf in _types.leaf_types(result.types[name], (name,)).items() if leaf == pa.string()}
    for each in in_files if untyped else ():
        shape = result.shapes[each.family][each.name] if each.family else None
        natural = each.dtype if shape is None else shapes.with_null_leaves(shape, each.dtype)
        for path, leaf in _types.leaf_types(natural, (name,)).items():
            settled = set() if pa.types.is_null(leaf) else {known for known in untyped if path[: len(known)] == known}
            if frozen and settled and (leaf != pa.string() or path not in settled):
                result.errors.setdefault(
                    name,
                    f"{each.path}: {'.'.join(filter(None, path))!r} is {leaf} here, but it was stored as text, "
                    "when it had no value at all.\nStart afresh with --overwrite to give it this type"
                    + (f", or keep it as text with --type {name + '=string'!r}." if settled == {(name,)} else "."),
                )
            untyped -= settled
    result.untyped |= untyped


def _rule(shape: Shape, target: pa.DataType, family: str, options: ReadOptions, *, fixed: bool, declared: bool) -> Rule:
    options = options_for(family, options)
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
