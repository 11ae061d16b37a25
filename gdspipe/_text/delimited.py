"""Decode CSV and TSV on the host: Arrow splits the fields, as text, and our rules type them."""

import codecs
import contextlib
import functools
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gdspipe._messages import counted
from gdspipe._model import Dialect, Layout, ReadOptions, Reject
from gdspipe._text import values
from gdspipe._text.encodings import decode_text, is_utf8
from gdspipe._text.records import JOINED_ROWS, MAX_COLUMNS, ROW_COUNT, Grammar, after_last_line_end, grammar
from gdspipe._text.shapes import SLOW_BYTES, Block, Outgrown, Shapes, TextSchema
from gdspipe._text.stream import block_encoding, shown
from gdspipe._text.values import Rule

QUOTE_ADVICE = '--quoting none reads quotes as text, --quoting backslash reads \\" as a quote'
_HEADER, _TOTAL, _COUNT = "repeating a file's header, as after `cat`,", "with a file's totals", "with a count of rows"
_SAMPLE_THREADS, _ROWS_WORTH_THREADS = 4, 4000
_CACHED_BYTES = 1 << 20  # Arrow walks a block once for each column, so it should stay in the CPU's cache


@dataclass
class _Fields:
    """Records split into text columns."""

    table: pa.Table
    consumed: int
    spans: list[tuple[int, int]] | None = None  # where each row was, if the records were read one by one
    rejects: list[Reject] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    paused: bool = False


def decode(data: bytes, layout: Layout, schema: TextSchema, *, last: bool, can_read_more: bool = True) -> Block:
    assert layout.dialect
    wanted = [name for name in layout.dialect.names if name in schema.rules]
    fields = _split_plain(data, layout, wanted, last=last) if can_read_more else None
    split_each = functools.partial(_split_each, data, layout, wanted, schema.options, last=last, most=SLOW_BYTES)
    fields = fields or split_each(can_read_more=can_read_more)
    columns, broken = _typed(fields.table, wanted, schema)
    if broken and fields.spans is None:  # a bad row must be found in the bytes
        fields = split_each(can_read_more=can_read_more)
        columns, broken = _typed(fields.table, wanted, schema)
    table, keep = pa.table(columns), np.ones(fields.table.num_rows, bool)
    for name, mask in broken.items():
        assert fields.spans
        for row in np.flatnonzero(mask.to_numpy(zero_copy_only=False) & keep):
            start, stop = fields.spans[row]
            reason = misfit(name, fields.table[name][row].as_py(), schema.rules[name])
            fields.rejects.append(Reject(start, reason, shown(data[start:stop], layout)))
            keep[row] = False
    starts = np.array(fields.spans or [], np.int64).reshape(-1, 2)[:, 0]
    rejects = placed(fields.rejects, starts[keep]) if fields.rejects else []
    table, one_by_one = table.filter(keep) if broken else table, fields.spans is not None
    return Block(table, int(keep.sum()), fields.consumed, rejects, one_by_one, fields.left_out, fields.paused)


def _typed(texts: pa.Table, wanted: list[str], schema: TextSchema) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
    """The typed columns, and for those whose type is fixed, the rows that do not fit it."""
    columns, broken, outgrown = {}, {}, {}
    for name in wanted:
        column, rule = texts[name], schema.rules[name]
        column = column if rule.spelling == "text" else column.combine_chunks()
        columns[name], mask = values.convert(column, rule, schema.options)
        if mask is not None and rule.fixed:
            broken[name] = mask
        elif mask is not None:
            outgrown[name] = values.narrow(schema.shapes[name], column, schema.options)
    if outgrown:
        raise Outgrown(outgrown)
    return columns, broken


def placed(rejects: list[Reject], row_starts: np.ndarray) -> list[Reject]:
    """In the order of the file, and each with the number of good rows before it."""
    rejects = sorted(rejects, key=lambda reject: reject.offset or 0)
    counts = np.searchsorted(row_starts, [reject.offset or 0 for reject in rejects]).tolist()
    return [replace(reject, rows_before=count) for reject, count in zip(rejects, counts, strict=True)]


def misfit(name: str, value: str, rule: Rule) -> str:
    timed = pa.types.is_temporal(rule.dtype)
    way_out = "--date-format another spelling" if timed else "--null a missing value"
    return f"{value[:80]!r} in column {name!r} does not fit {rule.dtype} (--type gives another type, {way_out})"


def sample(data: bytes, layout: Layout, options: ReadOptions) -> tuple[Shapes, dict[str, str]]:
    """Evidence from whole records, which may come from several files, and the words found among numbers."""
    assert layout.dialect
    names = list(layout.dialect.names)
    fields = _split_plain(data, layout, names, last=True)
    fields = fields or _split_each(data, layout, names, options, last=True, can_read_more=True, most=len(data))
    columns = {name: column.combine_chunks() for name, column in zip(names, fields.table.columns, strict=True)}
    narrow = functools.partial(values.narrow, values.allowed(options), options=options)
    with ThreadPoolExecutor(_SAMPLE_THREADS) as pool:  # Every lane waits for the plan, and Arrow frees the GIL.
        each = pool.map if fields.table.num_rows > _ROWS_WORTH_THREADS else map
        found: Shapes = dict(zip(names, each(narrow, columns.values()), strict=True))
    texts = (name for name, evidence in found.items() if values.first(evidence) == "text")
    return found, {name: word for name in texts if (word := values.stray_word(columns[name], options))}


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
    if _holds(data, header) or _holds(data, dialect.total):
        return None
    if len(dialect.names) == 1 and (dialect.underlined or (b"\n" in data and data.count(b"\r") != data.count(b"\r\n"))):
        return None
    data = used.doubled(data + b"\n" if last and not data.endswith(b"\n") else data)
    stop = used.plain_length(data)
    if stop is None or (last and stop < len(data)):
        return None
    if dialect.line_end and not last and stop and data[stop - 1 : stop] != dialect.line_end:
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
    if _has_blank_row(table, data, dialect) or _may_join_rows(table, data, stop, dialect):
        return None
    return _Fields(table, min(stop, size))


def _holds(data: bytes, line: bytes | None) -> bool:
    """Looking for one byte is many times quicker, and a header usually has some that no row has."""
    return bool(line and all(byte in data for byte in sorted(set(line), key=line.count)) and line in data)


def _may_join_rows(table: pa.Table, data: bytes, stop: int, dialect: Dialect) -> bool:
    """Whether a quoted value holds both a line end and a separator, as one does that swallows whole rows."""
    suspect = dialect.stray_quotes and b'"' in data
    if not suspect or max(data.count(b"\n", 0, stop), data.count(b"\r", 0, stop)) == len(table):
        return False
    mark = re.escape(dialect.delimiter.encode())
    quoted = re.finditer(rb'"(?<![^%b\r\n]")(?:[^"]++|"")*+"' % mark, data)
    return any(dialect.delimiter.encode() in found[0] and (b"\n" in found[0] or b"\r" in found[0]) for found in quoted)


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
    data: bytes, layout: Layout, wanted: list[str], options: ReadOptions, *, last: bool, can_read_more: bool, most: int
) -> _Fields:
    """Walk the records of up to `most` bytes, set the bad ones aside, and hand Arrow the rest in standard form."""
    dialect, encoding = layout.dialect, block_encoding(layout)
    assert dialect
    used, width, header, line_end = _grammar(dialect), len(dialect.names), _repeats(dialect), dialect.line_end
    check_text = encoding == "utf-8" and not data.isascii()
    lines: list[bytes] = []
    spans: list[tuple[int, int]] = []
    rejects, left_out, paused = [], Counter[str](), False
    consumed = len(data) if last else data.rfind(line_end) + 1 if line_end else after_last_line_end(data, len(data))
    passed = 0  # in a file of one column: the end of the last line that was counted

    def add_empty_lines(stop: int) -> None:
        if line_end and (count := data.count(line_end, passed, stop)):
            lines.extend([b"\\N"] * count)
            spans.extend([(passed, passed)] * count)

    for start, stop, parts, fault in used.records(data, last=last, width=width, can_read_more=can_read_more):
        paused = start < stop and start > most
        if start == stop or paused or stop > consumed:
            consumed = min(start, consumed)
            break
        add_empty_lines(start)
        passed = (data.find(line_end, stop) + 1 or len(data)) if line_end else 0
        line = raw = data[start:stop]
        if header and raw.removeprefix(codecs.BOM_UTF8) == header:
            left_out[_HEADER] += 1
            continue
        if raw == dialect.total or ((width > 1 or dialect.underlined) and ROW_COUNT.fullmatch(raw)):
            left_out[_TOTAL if raw == dialect.total else _COUNT] += 1
            continue
        if dialect.stray_quotes and b'"' in raw and used.joins_rows(raw, width):
            fault = f"{JOINED_ROWS}, which --quoting double allows"
        if fault:
            fault += f" ({QUOTE_ADVICE})"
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
            rejects.append(Reject(start, fault, shown(raw, layout)))
        else:
            lines.append(line)
            spans.append((start, stop))
    add_empty_lines(consumed)
    text = b"\n".join([*lines, b""])
    table = _parse(text if encoding == "utf-8" else decode_text(text, encoding).encode(), dialect, wanted)
    assert table.num_rows == len(spans)
    return _Fields(table, consumed, spans, rejects, left_out, paused)


def _parse(text: bytes | memoryview, dialect: Dialect, wanted: list[str]) -> pa.Table:
    if not len(text) or text[:3] == codecs.BOM_UTF8:  # Arrow refuses the one and drops the other
        return _read(b"\n" + text, dialect, wanted, len(text) + 2)[1 if dialect.line_end else 0 :]
    quoted = b'"' in (text if isinstance(text, bytes) else text.obj)  # type: ignore[operator]
    if len(text) > _CACHED_BYTES and not (quoted or dialect.line_end):  # Arrow can drop an LF between two blocks
        with contextlib.suppress(pa.ArrowInvalid):  # a record may be longer than a block
            return _read(text, replace(dialect, quoting="none"), wanted, _CACHED_BYTES)
    return _read(text, dialect, wanted, len(text) + 1)


def _read(text: bytes | memoryview, dialect: Dialect, wanted: list[str], block_size: int) -> pa.Table:
    wanted = wanted or [dialect.names[0]]  # Arrow takes no columns to mean all
    return pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=dialect.names, use_threads=False, block_size=block_size),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quoting != "none" and '"',
            newlines_in_values=dialect.quoting != "none",
            ignore_empty_lines=not dialect.line_end,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            null_values=["", *dialect.bare_nulls],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
