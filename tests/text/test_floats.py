"""A column is float64 only if that gives every number back as it was typed."""

import random
import struct
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gdspipe._text.floats import rounded_rows


def gives_back(text):
    """In exact fractions: the nearest float64 is within half a unit of the last digit that is not zero."""
    typed, number = Fraction(text), float(text)
    unit = Fraction(10) ** 400
    while typed % unit:
        unit /= 10
    return not typed or 2 * abs(Fraction(number) - typed) <= unit or Fraction(repr(number)) == typed


def numbers(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        bits = struct.unpack("d", struct.pack("Q", rng.randrange(0x7FE << 52)))[0]
        x = rng.choice([rng.random(), rng.random() * 10 ** rng.randint(-9, 19), bits, float(np.float32(rng.random()))])
        digits = str(rng.randrange(10 ** rng.randint(14, 21)))
        point = rng.randrange(1, len(digits) + 1)
        made_up = f"{digits[:point]}.{digits[point:]}0"
        yield rng.choice(
            [repr(x), f"{-x:.17g}", f"{x:.18e}", digits + ".0", made_up, f"{digits}e-{rng.randrange(400)}"]
        )


def test_the_quick_check_agrees_with_exact_arithmetic():
    texts = [*numbers(0, 3000), repr(2.0**-44), "0." + "0" * 30, "1e-400", "5e-324", "9007199254740993"]
    column = pa.array(texts)
    wrong = rounded_rows(column, column.cast(pa.float64())).tolist()
    assert wrong == [row for row, text in enumerate(texts) if not gives_back(text)]
    assert 500 < len(wrong) < 2500


@pytest.mark.parametrize("form", ["id,x\n{}", "{}"], ids=["csv", "json"])
def test_each_engine_keeps_or_refuses_the_same_numbers(ingest, tmp_path, form):
    texts = [text for text in numbers(1, 1500) if not 0 < abs(float(text)) < 1e-280]
    row = "{},{}\n" if form.startswith("id") else '{{"id":{},"x":{}}}\n'
    source, out = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    (source / "a").write_text(form.format(row.format(-1, 0.5)))
    ingest(source, out, on_error="quarantine")
    (source / "b").write_text(form.format("".join(row.format(*pair) for pair in enumerate(texts))))
    ingest(source, out, on_error="quarantine")
    got = pq.read_table(out)[1:]
    assert got["id"].to_pylist() == [n for n, text in enumerate(texts) if gives_back(text)]
    assert got["x"].to_pylist() == [float(text) for text in texts if gives_back(text)]


def test_numbers_printed_from_floats_stay_on_the_fast_path(rows_of):
    rng = random.Random(2)
    values = [rng.random() * 10 ** rng.randint(-9, 9) for _ in range(3000)]
    table, report = rows_of({"a.csv": "a,b,c\n" + "".join(f"{x!r},{x:.17g},{x:.18e}\n" for x in values)})
    assert table.to_pydict() == dict.fromkeys("abc", values)
    assert not report.off_fast_path
