"""Which encoding a text file has. A byte order mark or valid UTF-8 settles it, and chardet judges all else."""

import codecs
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from gdspipe._errors import DataError

_BOMS = {"\ufeff".encode(name): name for name in ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")}
_SAMPLE_BYTES = 32 << 10
_LEAST_CONFIDENCE = 0.03  # chardet scores a few place names at about 0.05, and a lone sign at up to 0.02


def stated_encoding(head: bytes, declared: str | None) -> tuple[str | None, int]:
    """The encoding that a byte order mark or the user states, and the length of the mark."""
    for bom, name in _BOMS.items():
        if head.startswith(bom) and (not declared or name.startswith(declared)):
            return name, len(bom)
    return (f"{declared}-le" if declared in ("utf-16", "utf-32") else declared), 0


def guess_encoding(blocks: Iterable[bytes]) -> str:
    """Of text that is not plain UTF-8. The answer is still UTF-8 if the text is damaged UTF-8, or not text at all.

    A few accents fit many code pages about equally, so Windows-1252, the commonest, wins unless another scores double.
    """
    import chardet

    lines = _telling_lines(blocks)
    scores = chardet.detect_all(b"\n".join(lines), ignore_threshold=True)
    ranked = [(codecs.lookup(each["encoding"] or "utf-8").name, each["confidence"]) for each in scores]
    best, confidence = ranked[0]
    if best.startswith(("utf", "ascii")):
        return best if best.endswith(("-le", "-be")) else "utf-8"
    western = 2 * max((score for name, score in ranked if name == "cp1252"), default=-1) >= confidence
    if sum(map(is_utf8, lines)) > (0 if western else len(lines) / 10):  # other scripts can be UTF-8 by chance
        return "utf-8"
    if not western and confidence < _LEAST_CONFIDENCE:
        raise DataError(
            f"it is not UTF-8, and has too few accented letters to show its encoding (perhaps {best} or cp1252; "
            "--encoding says which)"
        )
    return "cp1252" if western else best


def _telling_lines(blocks: Iterable[bytes]) -> list[bytes]:
    """The first lines that are not ASCII. Numbers and English would drown them."""
    lines: list[bytes] = []
    size, unfinished = 0, b""
    for block in blocks:
        if b"\0" in block[:400] and not (lines or unfinished):  # UTF-16 or binary, whose line ends cannot be found
            return [block[:_SAMPLE_BYTES]]
        data = unfinished + block
        stop = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 or len(data)
        unfinished = data[stop:]
        for line in () if data.isascii() else data[:stop].splitlines():
            if not line.isascii():
                lines.append(line)
                if (size := size + len(line)) > _SAMPLE_BYTES:
                    return lines
    return lines if unfinished.isascii() else [*lines, unfinished]


def starts_as_utf8(head: bytes, *, whole: bool) -> bool:
    """Unless the head is the whole file, its last character may be cut short. Zero bytes point to UTF-16."""
    cuts = range(1 if whole else 4)
    return b"\0" not in head[:400] and (head.isascii() or any(is_utf8(head[: len(head) - cut]) for cut in cuts))


def is_transcoded(encoding: str) -> bool:
    """Whether separators cannot be found in the raw bytes, so that the file is read in sequence as UTF-8."""
    return not (encoding == "utf-8" or encoding.startswith(("cp125", "iso8859", "mac-", "koi8", "cp437")))


def is_utf8(data: bytes | memoryview) -> bool:
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def decode_text(data: bytes, encoding: str) -> str:
    """Text in a one-byte encoding. As on Windows, a byte with no character is the control code of that number."""
    return data.decode(encoding, "gdspipe-latin-1")


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("gdspipe-latin-1", _as_latin_1)
