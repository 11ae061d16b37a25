"""Whether float64 gives a number back as it was typed.

It does if the nearest float64, printed with as many digits as were typed, has those digits. That holds for any number
of up to 15 digits, and for whatever a program printed from a float64. It fails for most long ids and exact decimals.
"""

import decimal
import functools
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SAFE_DIGITS = 15
_MOST_POWER = 250
_BLOCK_ROWS = 1 << 14  # This keeps the temporaries in the CPU's cache.
_SMALLEST = 1e-307  # below this, float64 has fewer digits
_EXACT = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])


def rounded_rows(texts: pa.Array, numbers: pa.Array) -> np.ndarray:
    """The rows in which `numbers` is not what `texts` has. Texts are valid numbers with a decimal point, or null."""
    if numbers.null_count == len(numbers):
        return np.empty(0, np.int64)
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1, 4 * texts.offset)
    data, lengths = np.frombuffer(data_buffer, np.uint8), np.diff(offsets)
    sizes = np.abs(numbers.to_numpy(zero_copy_only=False))
    tiny = np.flatnonzero((sizes < _SMALLEST) & (lengths > 5))
    tiny = tiny[data[offsets[tiny + 1] - 4] == ord("-")]  # as in 1e-400
    long = np.flatnonzero((lengths > SAFE_DIGITS) & np.isfinite(sizes))
    unsure, wrong = tiny, long[:0]
    if len(long):
        points = pc.find_substring(texts, ".").fill_null(-1).to_numpy()
        blocks = np.split(long, range(_BLOCK_ROWS, len(long), _BLOCK_ROWS))
        found = [_compare_last_digits(data, offsets[at], offsets[at + 1], points[at], sizes[at]) for at in blocks]
        right, known = map(np.concatenate, zip(*found, strict=True))
        unsure, wrong = np.union1d(tiny, long[~known]), long[known & ~right]
    return np.union1d(wrong, unsure[[not _gives_back(text) for text in texts.take(unsure).to_pylist()]])


def _compare_last_digits(
    data: np.ndarray, starts: np.ndarray, stops: np.ndarray, points: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which numbers are right, and for which that is known. Up to 19 digits, only the last four can differ."""
    ends, powers = stops.copy(), np.zeros(len(stops), np.int64)
    for back in range(2, 6) if (data[starts[0] : stops[-1]] > ord("9")).any() else ():  # exponents
        rows = np.flatnonzero(data[stops - back] | 32 == ord("e"))
        ends[rows] = stops[rows] - back
        exponents = _number(data, stops[rows], back - 1)
        powers[rows] = np.where(data[ends[rows] + 1] == ord("-"), exponents, -exponents)
    powers += np.where(points < 0, 0, ends - starts - points - 1)
    rows = np.flatnonzero(sizes > 0)
    while len(rows := rows[data[ends[rows] - 1] == ord("0")]):  # zeros at the end are not digits to keep
        ends[rows] -= 1
        powers[rows] -= 1
    places = np.clip(powers, -_MOST_POWER, _MOST_POWER) + _MOST_POWER
    power, rest, c, d = (each.take(places) for each in _powers_of_ten())
    with np.errstate(all="ignore"):
        scaled = sizes * power
        a, b = _halves(sizes)
        error = ((a * c - scaled) + a * d + b * c) + b * d + sizes * rest  # Dekker's exact product
        whole = scaled.astype(np.uint64)
        whole -= whole // np.uint64(10_000) * np.uint64(10_000)  # NumPy vectorizes // but not %.
        gap = (whole.view(np.int64) - _number(data, ends, 4)) + (scaled - np.floor(scaled)) + error
        right = np.abs(gap - 10_000 * np.rint(gap / 10_000)) <= 0.5 + 1e-9
    short = (scaled < 10**SAFE_DIGITS) & (sizes >= _SMALLEST)
    plain = (points < 0) | (starts + points < ends - 4)
    lopsided = ~right & (np.frexp(sizes)[0] == 0.5)  # the shortest form of a power of two need not be the nearest
    known = (short | (plain & (scaled < 1e19) & (sizes > 0) & ~lopsided)) & (np.abs(powers) <= _MOST_POWER)
    return right | short, known


def _number(data: np.ndarray, stops: np.ndarray, width: int) -> np.ndarray:
    """The whole numbers in up to four bytes before each stop. A sign counts as a zero."""
    words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))[stops - 4]
    digits = (np.maximum(words.view(np.uint8), ord("0")) - np.uint8(ord("0"))).view("<u4") >> 8 * (4 - width)
    digits <<= 8 * (4 - width)
    pairs = (digits & 0x00FF00FF) * 10 + (digits >> 8 & 0x00FF00FF)
    return ((pairs & 0xFFFF) * 100 + (pairs >> 16)).astype(np.int64)


def _halves(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spread = numbers * (2**27 + 1)
    high = spread - (spread - numbers)
    return high, numbers - high


@functools.cache
def _powers_of_ten() -> tuple[np.ndarray, ...]:
    """Each as the nearest float64, what that lacks, and its two halves."""
    exact = [Fraction(10) ** power for power in range(-_MOST_POWER, _MOST_POWER + 1)]
    nearest = np.array([float(power) for power in exact])
    return nearest, np.array([float(power - Fraction(float(power))) for power in exact]), *_halves(nearest)


def _gives_back(text: str) -> bool:
    number, typed = float(text), _EXACT.create_decimal(text).normalize(_EXACT)
    if not number or typed == decimal.Decimal(repr(number)):
        return bool(number) or not typed
    half_unit = decimal.Decimal((0, (5,), int(typed.as_tuple().exponent) - 1))
    return _EXACT.subtract(decimal.Decimal(number), typed).copy_abs() <= half_unit
