"""Decode CSV and TSV on the host: Arrow splits the fields, as text, and our rules type them."""

from __future__ import annotations

import codecs
import contextlib
import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gdspipe._model import Dialect, Layout, ReadOptions, Reject
from gdspipe._text import values
from gdspipe._text.records import MAX_COLUMNS, Grammar, grammar
from gdspipe._text.shapes import Block, Outgrown, Shapes, TextSchema
from gdspipe._text.stream import block_encoding, decode_text, is_utf8, shown
from gdspipe._text.values import Rule
from gdspipe._words import counted

_CACHED_BYTES = 1 << 20  # Arrow walks a block once for each column, so it should stay in the CPU's cache


@dataclass
class _Fields:
    """Records split into text columns."""

    table: pa.Table
    consumed: int
    spans: list[tuple[int, int]] | None = None  # where each row was, if the records were read one by one
    rejects: list[Reject] = field(default_factory=list)
    repeated_headers: int = 0


def decode(data: bytes, layout: Layout, schema: TextSchema, *, last: bool, patient: bool = True) -> Block:
    assert layout.dialect
    wanted = [name for name in layout.dialect.names if name in schema.rules]
    fields = _split_plain(data, layout, wanted, last=last) if patient else None
    fields = fields or _split_each(data, layout, wanted, schema.options, last=last, patient=patient)
    columns, broken, outgrown = {}, {}, {}
    for name in wanted:
        texts, rule = fields.table[name].combine_chunks(), schema.rules[name]
        columns[name], mask = values.convert(texts, rule, schema.options)
        if mask is not None and rule.fixed:
            broken[name] = mask
        elif mask is not None:
            outgrown[name] = values.narrow(schema.shapes[name], texts, schema.options)
    if outgrown:
        raise Outgrown(outgrown)
    table, rows = pa.table(columns), fields.table.num_rows
    if broken:
        if fields.spans is None:
            fields = _split_each(data, layout, wanted, schema.options, last=last, patient=patient)
        assert fields.spans
        keep = np.ones(rows, bool)
        for name, mask in broken.items():
            for row in np.flatnonzero(mask.to_numpy(zero_copy_only=False) & keep):
                start, stop = fields.spans[row]
                reason = misfit(name, fields.table[name][row].as_py(), schema.rules[name])
                fields.rejects.append(Reject(start, reason, shown(data[start:stop], block_encoding(layout))))
                keep[row] = False
        table, rows = table.filter(keep), int(keep.sum())
    rejects = sorted(fields.rejects, key=lambda reject: reject.offset or 0)
    return Block(table, rows, fields.consumed, rejects, fields.spans is not None, fields.repeated_headers)


def misfit(name: str, value: str, rule: Rule) -> str:
    timed = pa.types.is_temporal(rule.dtype)
    way_out = "--date-format another spelling" if timed else "--null a missing value"
    return f"{value[:80]!r} in column {name!r} does not fit {rule.dtype} (--type gives another type, {way_out})"


def sample(data: bytes, layout: Layout, options: ReadOptions) -> tuple[Shapes, dict[str, str]]:
    """Evidence from whole records, which may come from several files, and the words found among numbers."""
    assert layout.dialect
    names = list(layout.dialect.names)
    fields = _split_plain(data, layout, names, last=True) or _split_each(data, layout, names, options, last=True)
    found, strays = {}, {}
    for name, column in zip(names, fields.table.columns, strict=True):
        texts = column.combine_chunks()
        found[name] = values.narrow(values.allowed(options), texts, options)
        if values.first(found[name]) == "text" and (word := values.stray_word(texts, options)):
            strays[name] = word
    return found, strays


def whole_records(data: bytes, dialect: Dialect) -> bytes:
    """The start of a file without the record that it may stop in."""
    used = _grammar(dialect)
    stop = used.plain_length(data)
    if stop is None:
        stop = max((record.stop for record in used.records(data, last=False, width=len(dialect.names))), default=0)
    return data[:stop]


def _grammar(dialect: Dialect) -> Grammar:
    return grammar(dialect.delimiter, dialect.quoting, dialect.skip_spaces)


def _repeats(dialect: Dialect) -> bytes | None:
    """The line that concatenated files repeat. With one column, it may as well be a value."""
    return dialect.header if len(dialect.names) > 1 else None


def _split_plain(data: bytes, layout: Layout, wanted: list[str], *, last: bool) -> _Fields | None:
    """The fast path, or None if any record is out of the ordinary."""
    dialect = layout.dialect
    assert dialect
    used, header, size = _grammar(dialect), _repeats(dialect), len(data)
    if header and header in data:
        return None
    data = used.doubled(data + b"\n" if last and not data.endswith(b"\n") else data)
    stop = used.plain_length(data)
    if stop is None or (last and stop < len(data)):
        return None
    text: bytes | memoryview = memoryview(data)[:stop]
    if not data.isascii():
        if block_encoding(layout) != "utf-8":
            text = decode_text(data[:stop], block_encoding(layout)).encode()
        elif not is_utf8(text):
            return None
    if dialect.skip_spaces:
        text = re.sub(rb"(?<![^%b\r\n]) +" % re.escape(dialect.delimiter.encode()), b"", text)
    try:
        table = _parse(text, dialect, wanted)
    except pa.ArrowInvalid:
        return None
    return None if _has_blank_row(table, data, dialect) else _Fields(table, min(stop, size))


def _has_blank_row(table: pa.Table, data: bytes, dialect: Dialect) -> bool:
    """Searching the bytes is slow, and one column or two usually rule it out."""
    suspects = None
    for column in table.columns:
        blank = pc.less(column, "!").fill_null(True)
        suspects = blank if suspects is None else pc.and_(suspects, blank)
        if not pc.any(suspects).as_py():
            return False
    filler = rb"[%b \t]+[\r\n]" % re.escape(dialect.delimiter.encode())
    return bool(re.match(filler, data) or re.search(b"\n" + filler, data) or re.search(b"\r" + filler, data))


def _split_each(
    data: bytes, layout: Layout, wanted: list[str], options: ReadOptions, *, last: bool, patient: bool = True
) -> _Fields:
    """Walk the records, set the bad ones aside, and hand Arrow the rest in standard form."""
    dialect, encoding = layout.dialect, block_encoding(layout)
    assert dialect
    used, width, header = _grammar(dialect), len(dialect.names), _repeats(dialect)
    check_text = encoding == "utf-8" and not data.isascii()
    lines, spans, rejects, repeated = [], [], [], 0
    consumed = len(data) if last else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    for start, stop, parts, fault in used.records(data, last=last, width=width, patient=patient):
        if start == stop:
            consumed = start
            break
        line = raw = data[start:stop]
        if header and raw.removeprefix(codecs.BOM_UTF8) == header:
            repeated += 1
            continue
        if fault:
            fault += ' (--quoting none reads quotes as text, --quoting backslash reads \\" as a quote)'
        elif parts is not None:
            if len(parts) > width and dialect.spare and not any(parts[width:]):
                parts = parts[:width]
            if len(parts) < width and (options.short_rows or len(parts) == width - dialect.spare):
                parts = parts + [b""] * (width - len(parts))
            line = used.standard(parts)
            if len(parts) != width:
                way_out = "--short-rows pad fills it with nulls" if len(parts) < width else "is --delimiter right?"
                if width == 1 and dialect.delimiter != "\t":
                    way_out = "--delimiter names a separator, and one that is not there keeps lines whole"
                count = counted(len(parts), "field") if len(parts) <= MAX_COLUMNS else f"over {MAX_COLUMNS:,} fields"
                fault = f"the row has {count}, not {width} ({way_out})"
        if not fault and check_text and not is_utf8(raw):
            fault = "the row is not valid UTF-8 (--encoding names another encoding)"
        if fault:
            rejects.append(Reject(start, fault, shown(raw, encoding)))
        else:
            lines.append(line)
            spans.append((start, stop))
    text = b"\n".join([*lines, b""])
    table = _parse(text if encoding == "utf-8" else decode_text(text, encoding).encode(), dialect, wanted)
    assert table.num_rows == len(spans)
    return _Fields(table, consumed, spans, rejects, repeated)


def _parse(text: bytes | memoryview, dialect: Dialect, wanted: list[str]) -> pa.Table:
    if not len(text) or text[:3] == codecs.BOM_UTF8:  # Arrow refuses the one and drops the other
        text = b"\n" + text
    quoted = b'"' in (text if isinstance(text, bytes) else text.obj)  # type: ignore[operator]
    if len(text) > _CACHED_BYTES and not quoted:  # Arrow can drop a quoted LF between two blocks
        with contextlib.suppress(pa.ArrowInvalid):  # a record may be longer than a block
            return _read(text, dialect, wanted, _CACHED_BYTES)
    return _read(text, dialect, wanted, len(text) + 1)


def _read(text: bytes | memoryview, dialect: Dialect, wanted: list[str], block_size: int) -> pa.Table:
    wanted = wanted or [dialect.names[0]]  # Arrow takes no columns to mean all
    return pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=dialect.names, use_threads=False, block_size=block_size),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter, quote_char=dialect.quoting != "none" and '"', newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
