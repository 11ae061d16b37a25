"""Tell a text file's format from its first bytes, and name the things that only pass for data."""

import json
import re

from gdspipe._errors import DataError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_SNIFF_BYTES = 1 << 20
_JSON_START = re.compile(rb'\s*(?:\{\s*(?:"(?:[^"\\]|\\.)*"\s*:|\})|\[\s*(?:\{\s*["}]|\]\s*$))')
_CONTROL = re.compile(rb"[\0\2-\x08\x0e-\x19]")
_BINARY = (
    (rb"PAR1|ORC|ARROW1|\xff{4}", "a Parquet, ORC or Arrow file inside a compressed one, which must be unpacked first"),
    (rb".{257}ustar", "a tar archive, which must be unpacked first"),
    (rb"\x89LZO|7z\xbc\xaf|Rar!|\x1f\x8b", "packed in a way that must be undone first"),
    (rb"\xd0\xcf\x11\xe0", "an office document, which must be saved as CSV first"),
    (rb"Obj\x01|FEA1|SQLite format 3", "an Avro, Feather 1 or SQLite file, which must be converted to Parquet first"),
)
_STAND_INS = (
    (rb"version https://git-lfs\.", "a Git LFS pointer and not the data, which `git lfs pull` fetches"),
    (rb"/annex/objects/\S+\s*$", "a git-annex pointer and not the data, which `git annex get` fetches"),
    (rb"(?i)\s*<(?:!doctype html|html[\s>]|\?xml |error><code>)", "HTML or XML, as a failed download leaves"),
)


def is_text(data: bytes) -> bool:
    return not re.search(rb"[\0-\x08\x0e-\x1f]", data)


def text_format(head: bytes, suffix: str) -> str:
    """csv, tsv, jsonl, or json for records that do not have a line each."""
    for magic, what in _STAND_INS if is_text(head[:512]) else _BINARY:
        if re.match(magic, head, re.DOTALL):
            raise DataError(f"it is {what}")
    if len(_CONTROL.findall(head[:4096])) > max(2, len(head[:4096]) // 50) or head.startswith(b"%PDF"):
        raise DataError("it is not text, Parquet, ORC or Arrow (--format and --encoding override detection)")
    head = head[:_SNIFF_BYTES]
    if suffix not in JSON_SUFFIXES and not _JSON_START.match(head):
        return "tsv" if suffix in (".tsv", ".tab") else "csv"
    first, _, rest = head.strip().replace(b"\r", b"\n").partition(b"\n")
    if first.startswith(b"[") and (suffix not in (".jsonl", ".ndjson") or _JSON_START.match(head)):
        return "json"
    if _has_records_on_one_line(head):
        return "json"
    try:
        json.loads(first.decode(errors="replace"))
    except (ValueError, RecursionError):
        spans_lines = first.startswith(b"{") and rest and not re.match(rb'\s*\{".*\}\s*(?:\n|$)', rest)
        return "json" if spans_lines else "jsonl"
    return "jsonl"


def _has_records_on_one_line(head: bytes) -> bool:
    """Whether a whole object is followed at once by another, as Firehose writes them."""
    if not (found := re.search(rb'\}[ \t]*\{\s*"', head)):
        return False
    line = head[head.rfind(b"\n", 0, found.start()) + 1 :].decode(errors="replace").lstrip()
    try:
        return line[json.JSONDecoder().raw_decode(line)[1] :].lstrip(" \t").startswith("{")
    except (ValueError, RecursionError):
        return False
