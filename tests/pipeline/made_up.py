"""Seeded columns with nulls, NaN, ties and skew, and DuckDB as the independent answer."""

import datetime
import decimal

import duckdb
import numpy as np
import pyarrow as pa

SEEDS = range(4)
KINDS = {
    "int8": lambda n: pa.array(n % 200 - 100, pa.int8()),
    "int64": lambda n: pa.array(2**53 + n),
    "uint64": lambda n: pa.array(n.astype(np.uint64) + np.uint64(2**63 - 3)),
    "float32": lambda n: pa.array(np.where(n % 11 == 5, np.nan, n / 4 - 2).astype(np.float32)),
    "float64": lambda n: pa.array(np.where(n % 11 == 5, np.nan, 1e6 - n / 7)),
    "bool": lambda n: pa.array(n % 2 == 0),
    "string": lambda n: pa.array(
        [["", "é", "a longer text than eight bytes "][k % 3] + "x" * (k // 3 % 40) for k in n]
    ),
    "binary": lambda n: pa.array([bytes([255 - k % 256, 0]) for k in n]),
    "date": lambda n: pa.array([datetime.date(1969, 12, 25) + datetime.timedelta(int(k)) for k in n]),
    "timestamp": lambda n: pa.array(n * 1500, pa.timestamp("ms")),
    "decimal": lambda n: pa.array([decimal.Decimal(int(k) - 9) / 4 for k in n], pa.decimal128(9, 2)),
    "wide decimal": lambda n: pa.array([decimal.Decimal(int(k) - 9) / 8 for k in n], pa.decimal128(38, 18)),
}


def column(random, kind, rows, nulls=0.1):
    """A few values are frequent, and many come once."""
    values = KINDS[kind](random.zipf(1.4, rows) % 1000)
    return values.take(pa.array(np.arange(rows), mask=random.random(rows) < nulls))


def sql(query, **tables):
    with duckdb.connect() as connection:
        for name, table in tables.items():
            connection.register(name, table)
        return connection.execute(query).to_arrow_table()


def nan_as_null(name, table):
    """gdspipe takes a key of NaN as null."""
    return f"CASE WHEN NOT isnan({name}) THEN {name} END" if pa.types.is_floating(table[name].type) else name


def present(values):
    return [value for value in values.to_pylist() if value is not None and value == value]
