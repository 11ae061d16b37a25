"""Decode JSON Lines on the host: Arrow's parser where it can be trusted, and Python's for the rest."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gdspipe._errors import DataError
from gdspipe._model import JSON, Layout, ReadOptions, Reject
from gdspipe._text import shapes, values
from gdspipe._text.delimited import misfit, placed
from gdspipe._text.encodings import decode_text, is_utf8
from gdspipe._text.floats import SAFE_DIGITS, rounded_rows
from gdspipe._text.records import MAX_COLUMNS, after_last_line_end
from gdspipe._text.shapes import SLOW_BYTES, TEXT, Block, Outgrown, Shape, Shapes, TextSchema
from gdspipe._text.stream import block_encoding, shown
from gdspipe._text.values import Rule

_NUMBERS = frozenset({"int64", "uint64", "digits", "float", "long decimal", "long number", "text"})
_NOT_FOR_STRINGS = (_NUMBERS - TEXT) | {"empty", "bool", "frozen int", "float,", "1.234", "1,234", "1,234.5"}
_WHOLE = frozenset({"int64", "uint64", "digits", "1.234"})
_NOT_FINITE = frozenset({"NaN", "Infinity", "-Infinity"})
_IN_NUMBER = np.isin(np.arange(256), list(b"0123456789.eE+-"))

Record = dict[str, Any]


class _Number(str):
    """A number as it was typed."""

    __slots__ = ()


_BARE_NAN = _Number("NaN")
"""Python writes it for whatever pandas lacks, so it is a number only among floats, and otherwise null."""


def _object(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("an object has the same key twice")
    return record


def _constant(text: str) -> _Number:
    return _BARE_NAN if text == "NaN" else _Number(text)


_parse = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_constant, object_pairs_hook=_object)


def decode(data: bytes, layout: Layout, schema: TextSchema, *, last: bool, can_read_more: bool = True) -> Block:
    stop = len(data) if last else after_last_line_end(data, len(data))
    data, encoding = data[:stop].replace(b"\r", b"\n"), block_encoding(layout)
    if (table := _decode_plain(data, encoding, schema)) is not None:
        return Block(table, table.num_rows, stop, [])

    pause = data.find(b"\n", SLOW_BYTES) + 1 or stop
    records, spans, rejects = _records(data[:pause], layout, schema.options.null)
    options = options_for(JSON, schema.options)
    columns, outgrown = {}, {}
    reasons: dict[int, str] = {}
    known = schema.shapes.keys()
    with_new_keys = [] if schema.projected else [row for row, each in enumerate(records) if not each.keys() <= known]
    if not schema.projected and is_sparse(records, len(set(known).union(*records))):
        raise DataError(shapes.SPARSE_KEYS)
    if with_new_keys and not schema.frozen:
        raise Outgrown(
            _shapes([{k: v for k, v in records[row].items() if k not in known} for row in with_new_keys], options)
        )
    for row in with_new_keys:
        name = next(name for name in records[row] if name not in known)
        reasons[row] = f"column {name!r} is not in the output's frozen schema (see --new-columns)"
    for name, rule in schema.rules.items():
        column = [record.get(name) for record in records]
        columns[name], broken = _build(column, rule, options)
        if broken and not rule.fixed:
            outgrown[name] = _shape(column, options)
        else:
            reasons |= {row: misfit(name, _text(column[row]), rule) for row in broken}
    if outgrown:
        raise Outgrown(outgrown)
    rejects += [Reject(spans[row].start, why, shown(data[spans[row]], layout)) for row, why in reasons.items()]
    keep = ~np.isin(np.arange(len(records)), list(reasons))
    rejects = placed(rejects, np.array([span.start for span in spans], np.int64)[keep])
    table = pa.table(columns).filter(keep) if reasons and columns else pa.table(columns)
    return Block(table, len(records) - len(reasons), pause, rejects, one_by_one=True, paused=pause < stop)


def is_sparse(records: list[Record], keys: int) -> bool:
    """Whether the keys are data, such as ids, so that a table of them would cost far more than the text."""
    return keys > shapes.MAX_FIELDS and 100 * sum(map(len, records)) < keys * len(records)


def sample(data: bytes, layout: Layout, options: ReadOptions) -> tuple[Shapes, dict[str, str], bool]:
    """Evidence from whole records of several files, the words found among numbers, and whether the keys are sparse."""
    records = _records(data.replace(b"\r", b"\n"), layout, options.null)[0]
    found, strays = _shapes(records, options_for(JSON, options)), {}
    for name, column in _by_key(records).items():
        if found[name] == TEXT:
            words = [value for value in column if type(value) is str]
            if 0 < len(set(words)) <= 3 and sum(isinstance(value, _Number) for value in column) >= len(words):
                strays[name] = words[0]
    return found, strays, is_sparse(records, len(found))


def first_record(data: bytes, layout: Layout) -> Record:
    first = re.search(rb"[^ \t\r\n][^\r\n]*", data)
    return next(iter(_records(first[0], layout, ())[0]), {}) if first else {}


def keys_among(data: bytes, wanted: frozenset[str]) -> frozenset[str]:
    """Which of these keys some text seems to have, at any depth. It is only searched, since parsing is slow."""
    if not wanted:
        return wanted
    found = set(re.findall(rb'"((?:[^"\\]++|\\.)*+)"\s*:', data[: 64 << 10]))
    return frozenset(key for key in wanted if found & {key.encode(), json.dumps(key)[1:-1].encode()})


def first_fault(data: bytes, layout: Layout) -> str | None:
    """What is wrong with the first record, and on which line, if a file that starts so has a bad one."""
    first = re.search(rb"[^ \t\r\n][^\r\n]*", data)
    if not first or not (rejects := _records(first[0], layout, ())[2]):
        return None
    place = f"line {len(data[: first.start() + 1].splitlines())}" if layout.format == "jsonl" else "record 1"
    return f"{place}: {rejects[0].reason}"


def wrapped_table(record: Record) -> str | None:
    """A notice, if a file's only record is an object around what looks like the table."""
    if {"columns", "data"} <= record.keys() and isinstance(record["data"], list):
        return (
            'it is one JSON object, as pandas writes with orient="split", and so one row '
            '(save it with orient="records" for a row each)'
        )
    parts = list(record.values())
    tables = any(isinstance(part, list) and len(part) > 1 and isinstance(part[0], dict) for part in parts)
    if tables or (len(parts) > 1 and all(isinstance(part, dict) for part in parts)):
        return "it is one JSON object, and so one row (for more, save its records as an array or lines)"
    return None


def options_for(family: str, options: ReadOptions) -> ReadOptions:
    """JSON has its own decimal mark, and `--null` is applied to whole values as records are parsed."""
    return ReadOptions(date_format=options.date_format) if family == JSON else options


def _records(data: bytes, layout: Layout, nulls: tuple[str, ...]) -> tuple[list[Record], list[slice], list[Reject]]:
    records, spans, rejects, encoding = [], [], [], block_encoding(layout)
    for match in re.finditer(rb"[^ \t\n][^\n]*", data):
        line = match[0]
        try:
            record = _parse.decode(line.decode() if encoding == "utf-8" else decode_text(line, encoding))
            if not isinstance(record, dict):
                raise ValueError("it is not an object")
            if line.count(b"[") + line.count(b"{") > shapes.MAX_DEPTH and _depth(record) > shapes.MAX_DEPTH:
                raise RecursionError
            if b"\\ud" in line or b"\\uD" in line:
                _text(record).encode()
        except RecursionError:
            fault = f"the record nests deeper than the limit of {shapes.MAX_DEPTH}"
        except UnicodeError:
            fault = "the record is not valid UTF-8 (--encoding names another encoding)"
        except ValueError as error:
            cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            fault = f"the line is not a JSON record: {cause} (--format json reads records that span or share lines)"
        else:
            records.append({k: None if v in nulls else v for k, v in record.items()} if nulls else record)
            spans.append(slice(*match.span()))
            continue
        rejects.append(Reject(match.start(), fault, shown(line, layout)))
    return records, spans, rejects


def _depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(_depth, children), default=0)


def _by_key(records: list[Record]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for record in records:
        for name, value in record.items():
            columns.setdefault(name, []).append(value)
    return columns


def _shapes(records: list[Record], options: ReadOptions) -> Shapes:
    found = _fields(records, options, MAX_COLUMNS, nested=False)
    if found is None:
        raise DataError(shapes.TOO_MANY_KEYS)
    return found


def _fields(records: list[Record], options: ReadOptions, room: int, *, nested: bool) -> Shapes | None:
    """The shape of each key, or None as soon as they have more than `room` leaves between them."""
    columns, found = _by_key(records), {}
    room -= len(columns)
    for name, column in columns.items():
        if room < 0:
            break
        found[name] = _shape(column, options, nested=nested)
        room -= shapes.leaves(found[name]) - 1
    return found if room >= 0 else None


def _shape(column: list[Any], options: ReadOptions, *, nested: bool = False) -> Shape:
    present = [value for value in column if value is not None and value is not _BARE_NAN]
    kinds = set(map(type, present))
    not_whole = _WHOLE if any(value is _BARE_NAN for value in column) else frozenset()
    if not kinds:
        return values.allowed(options) - not_whole
    if kinds <= {_Number, str} and all(isinstance(value, _Number) or value in _NOT_FINITE for value in present):
        return values.narrow(_NUMBERS - not_whole, pa.array(present, pa.string()), options)
    if kinds == {list}:
        return [_shape([item for items in present for item in items], options, nested=True)]
    if kinds == {dict}:
        fields = _fields(present, options, shapes.MAX_FIELDS, nested=True)
        return TEXT if fields is None else fields
    if kinds == {bool}:
        return TEXT | {"bool"}
    if kinds == {str} and not nested:
        return values.narrow(values.allowed(options) - _NOT_FOR_STRINGS, pa.array(present, pa.string()), options)
    return TEXT


def _text(value: Any, *, quote: bool = False) -> str:
    """A value as text, with its numbers as typed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_text(k, quote=True)}: {_text(v, quote=True)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_text(item, quote=True) for item in value) + "]"
    if isinstance(value, _Number) or (isinstance(value, str) and not quote):
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def _build(column: list[Any], rule: Rule, options: ReadOptions) -> tuple[pa.Array, set[int]]:
    """The typed column, and the rows that break the rule."""
    if not (pa.types.is_floating(rule.dtype) or rule.spelling in _WHOLE):
        column = [None if value is _BARE_NAN else value for value in column]
    if rule.spelling not in ("list", "struct"):
        native = rule.spelling in _NOT_FOR_STRINGS

        def spelled(value: Any) -> str:
            return _text(value, quote=native and not (isinstance(value, str) and value in _NOT_FINITE))

        texts = pa.array([None if value is None else spelled(value) for value in column], pa.string())
        array, mask = values.convert(texts, rule, options)
        return array, set() if mask is None else set(pc.indices_nonzero(mask).to_pylist())

    kind = list if rule.spelling == "list" else dict
    broken = {row for row, value in enumerate(column) if value is not None and not isinstance(value, kind)}
    nulls = pa.array([not isinstance(value, kind) for value in column], pa.bool_())
    column = [value if isinstance(value, kind) else kind() for value in column]
    if kind is list:
        offsets = np.cumsum([0, *map(len, column)], dtype=np.int32)
        items, misfits = _build([item for items in column for item in items], rule.children[0][1], options)
        broken.update((np.searchsorted(offsets, list(misfits), "right") - 1).tolist())
        return pa.ListArray.from_arrays(offsets, items, rule.dtype, mask=nulls), broken
    fields, names = [], {name for name, _ in rule.children}
    broken.update(row for row, record in enumerate(column) if not record.keys() <= names)
    for name, child in rule.children:
        field, misfits = _build([record.get(name) for record in column], child, options)
        fields.append(field)
        broken |= misfits
    if not fields:
        return pc.if_else(nulls, pa.scalar(None, pa.string()), "{}"), broken
    return pa.StructArray.from_arrays(fields, fields=list(rule.dtype), mask=nulls), broken


def _decode_plain(data: bytes, encoding: str, schema: TextSchema) -> pa.Table | None:
    """The fast path, or None if any record is out of the ordinary."""
    data = b"\n" + (data if encoding == "utf-8" else decode_text(data, encoding).encode())
    records = len(re.findall(rb"\n[ \t]*\{", data))
    if not records or not schema.rules or schema.options.null:
        return None
    if re.search(rb"\n[ \t]*[^ \t\n{]", data) or not is_utf8(data):
        return None
    rules, unexpected = schema.rules, "ignore" if schema.projected else "error"
    if schema.projected and any(rule.children for rule in rules.values()):  # "ignore" would hide new nested keys too
        rules = {name: shapes.inferred_rule(shape, schema.options) for name, shape in schema.shapes.items()} | rules
        unexpected = "error"
    parsed = pa.schema([(name, _parsed_type(rule)) for name, rule in rules.items()])
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=parsed, unexpected_field_behavior=unexpected),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    options = options_for(JSON, schema.options)
    columns = {name: _finish(table[name].combine_chunks(), rule, options) for name, rule in schema.rules.items()}
    if table.num_rows != records or any(column is None for column in columns.values()):
        return None
    floats = [leaf for name, rule in schema.rules.items() for leaf in _guessed_floats(columns[name], rule)]
    if floats and len(rounded := _rounded_numbers(data)) and any(pc.any(pc.is_in(f, rounded)).as_py() for f in floats):
        return None
    return pa.table(columns)


def _guessed_floats(array: pa.Array, rule: Rule) -> Iterator[pa.Array]:
    if rule.spelling == "float" and rule.dtype == pa.float64():
        yield array
    children = [array.values] if rule.spelling == "list" else array.flatten() if rule.children else []
    for child, (_, inner) in zip(children, rule.children, strict=True):
        yield from _guessed_floats(child, inner)


def _rounded_numbers(data: bytes) -> pa.Array:
    """What Arrow makes of the numbers, anywhere in the text, that float64 does not give back as typed."""
    inside = _IN_NUMBER[np.frombuffer(data, np.uint8)]
    borders = np.flatnonzero(np.diff(inside, prepend=False, append=False)).astype(np.int32)
    long = np.flatnonzero(borders[1::2] - borders[::2] > SAFE_DIGITS)
    if not len(long):
        return pa.array([], pa.float64())
    runs = pa.Array.from_buffers(pa.string(), len(borders) - 1, [None, pa.py_buffer(borders), pa.py_buffer(data)])
    texts = runs.take(2 * long)
    texts = texts.filter(pc.match_substring_regex(texts, r"^-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?$"))
    numbers = texts.cast(pa.float64())
    return numbers.take(rounded_rows(texts, numbers))


def _parsed_type(rule: Rule) -> pa.DataType:
    if rule.spelling == "list":
        return pa.list_(pa.field("element", _parsed_type(rule.children[0][1])))
    if rule.spelling == "struct":
        return pa.struct([(name, _parsed_type(child)) for name, child in rule.children])
    native = pa.types.is_integer(rule.dtype) or pa.types.is_floating(rule.dtype) or pa.types.is_boolean(rule.dtype)
    return rule.dtype if native else pa.string()


def _finish(array: pa.Array, rule: Rule, options: ReadOptions) -> pa.Array | None:
    """Arrow's reading of a column as the rule has it, or None if they may differ."""
    if rule.spelling in ("list", "struct"):
        children = [array.values] if rule.spelling == "list" else array.flatten()
        pairs = zip(children, rule.children, strict=True)
        same = all(_finish(child, inner, options) is child for child, (_, inner) in pairs)
        return array if same and array.type == rule.dtype else None
    if rule.spelling == "empty" or (rule.spelling == "missing" and array.type != pa.string()):
        return array if array.null_count == len(array) and array.type == rule.dtype else None
    if array.type != pa.string():
        return array if not pa.types.is_floating(array.type) or not pc.any(pc.is_inf(array)).as_py() else None
    if rule.spelling == "text" and rule.dtype == array.type:
        return array
    converted, broken = values.convert(array, rule, options)
    return converted if broken is None and rule.spelling not in _NOT_FOR_STRINGS else None
