import datetime
import decimal
import math
import uuid

import numpy as np
import pyarrow as pa

NOON = datetime.datetime(2024, 1, 1, 12)


def events(rows, seed, first=0):
    """Every call draws from the same distributions, but for `id` and `at`, which go on from `first`."""
    chance = np.random.default_rng(seed)
    numbers = np.arange(first, first + rows)
    return pa.table(
        {
            "id": numbers,
            "at": pa.array((1_700_000_000 + 7 * numbers) * 1000, pa.timestamp("ms")),
            "user": [f"u{n}" for n in chance.zipf(1.2, rows) % 1_000_003],
            "shop": chance.choice([f"shop {n}" for n in range(300)], rows),
            "city": pa.array(chance.choice(["Oslo", "Riga", "Zürich", ""], rows), mask=chance.random(rows) < 0.1),
            "token": [chance.bytes(8).hex() for _ in range(rows)],
            "fare": pa.array(chance.lognormal(2, 1.5, rows), mask=chance.random(rows) < 0.02),
            "far": 1e9 + chance.normal(0, 1, rows),
            "size": chance.integers(-(2**62), 2**62, rows),
            "seats": chance.poisson(2, rows).astype(np.int8),
            "rare": chance.random(rows) < 0.003,
            "label": chance.integers(0, 2, rows),
        }
    )


def of_every_type():
    """Each column is [b, null, a, b], and the values of its JSON are given as (a, b)."""
    id, day, price = uuid.UUID(int=5), NOON.date(), decimal.Decimal
    kinds = {
        "bool": (pa.bool_(), (False, True)),
        "uint64": (pa.uint64(), (1, 2**64 - 1)),
        "int64": (pa.int64(), (-(2**63), 2**63 - 1)),
        "half": (pa.float16(), (0.5, 2.0)),
        "single": (pa.float32(), (-0.25, 1.5)),
        "infinite": (pa.float64(), (1.0, math.inf), (1.0, "Infinity")),
        "huge": (pa.float64(), (-1e308, 1e308)),
        "text": (pa.string(), ("<b>", "é\x1b[2J")),
        "bytes": (pa.binary(), (b"a", b"\xff"), ("61", "ff")),
        "fixed": (pa.binary(1), (b"a", b"\xff"), ("61", "ff")),
        "uuid": (pa.uuid(), (bytes(16), id.bytes), (str(uuid.UUID(int=0)), str(id))),
        "price": (pa.decimal128(9, 2), (price("-0.10"), price("9.50")), (-0.1, 9.5)),
        "long": (pa.decimal128(38, 0), (price(10**30 + 1), price(10**30 + 2)), (str(10**30 + 1), str(10**30 + 2))),
        "longer": (pa.decimal256(50, 0), (price(1), price(2)), (1, 2)),
        "day": (pa.date32(), (day, 3_000_000), ("2024-01-01", "10183-09-21")),
        "zoned": (
            pa.timestamp("ns", "UTC"),
            (0, 1),
            ("1970-01-01T00:00:00+00:00", "1970-01-01T00:00:00.000000001+00:00"),
        ),
        "clock": (pa.time32("ms"), (0, 1000), ("00:00:00", "00:00:01")),
        "wait": (pa.duration("ms"), (1000, 60_000), ("0:00:01", "0:01:00")),
        "list": (pa.list_(pa.float64()), ([], [math.nan, None]), ([], ["NaN", None])),
        "struct": (
            pa.struct({"at": pa.timestamp("us")}),
            ({"at": None}, {"at": NOON}),
            ({"at": None}, {"at": NOON.isoformat()}),
        ),
        "map": (pa.map_(pa.string(), pa.int32()), ([], [("k", 1)]), ([], [["k", 1]])),
    }
    table = pa.table({name: pa.array([b, None, a, b], dtype) for name, (dtype, (a, b), *_) in kinds.items()})
    return table, {name: kind[-1] for name, kind in kinds.items()}
