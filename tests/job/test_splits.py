"""A row's subset depends on its file and its place there. Equal keys split alike."""

import gzip
import hashlib
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from gdspipe import Pipeline, ops
from tests.compute.lane import GOLDEN, mix
from tests.support import read_output, write_files

HALVES = {"fractions": {"train": 0.5, "valid": 0.5}, "seed": 7}
ROWS = 3000


def train_rows(name, rows=ROWS):
    first = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 2
    return [row for row in range(rows) if mix((first + row) * GOLDEN + mix(7 + GOLDEN)) < 2**63]


def text(rows=ROWS, form="{},a\n"):
    return "id,s\n" + "".join(form.format(n) for n in range(rows))


@pytest.fixture
def train(ingest, tmp_path):
    def run(source=tmp_path / "in", out="out", split=HALVES, steps=(), **options):
        ingest(source, tmp_path / out, pipeline=Pipeline(steps, split=split), **options)
        return read_output(tmp_path / out / "train")["id"].to_pylist()

    return run


WRITERS = {
    "a.csv": lambda path: path.write_text(text()),
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(text().encode())),
    "b.csv": lambda path: path.write_text(text(form='{},"a\n\nb"\r\n\r\n')),
    "a.jsonl": lambda path: path.write_text("".join(f'{{"id": {n}, "s": [{n}]}}\n' for n in range(ROWS))),
    "a.parquet": lambda path: pq.write_table(pa.table({"id": range(ROWS)}), path, row_group_size=170),
    "a.orc": lambda path: pyarrow.orc.write_table(
        pa.table({"id": range(ROWS), "s": [random.Random(n).randbytes(n % 900).hex() for n in range(ROWS)]}),
        path,
        stripe_size=1,
        batch_size=700,
    ),
}


@pytest.mark.parametrize("options", [{}, {"shard_size": 4000}, {"shard_size": 4000, "filter": "id >= 1000"}], ids=str)
@pytest.mark.parametrize("name", WRITERS)
def test_shards_filters_and_other_files_move_no_row(train, tmp_path, name, options):
    WRITERS[name](write_files(tmp_path / "in", {"0.csv": "id\n-1\n-2\n"}) / name)
    expected = [row for row in train_rows(name.removesuffix(".gz")) if row >= 1000 or "filter" not in options]
    assert [row for row in train(**options) if row >= 0] == expected


def test_statistics_come_from_exactly_the_rows_of_the_first_subset(train, tmp_path):
    write_files(tmp_path / "in", {"a.csv": text()})
    values = train(steps=[ops.Normalize("id")], shard_size=4000)
    assert len(values) == len(train_rows("a.csv")) and sum(values) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("shard_size", [None, 4000])
def test_mending_growing_and_renaming_a_file_moves_no_row(train, tmp_path, shard_size):
    options = {"on_error": "quarantine", "shard_size": shard_size}
    spoilt = text().replace("\n5,a\n", "\n5,a,b\n").replace("\n6,a\n", "\n6\n").replace("\n2000,a\n", "\n2000\n")
    source = write_files(tmp_path / "in", {"a.csv": spoilt})
    assert train(**options) == [row for row in train_rows("a.csv") if row not in (5, 6, 2000)]
    (source / "a.csv").rename(source / "z.csv")
    train(**options)
    write_files(source, {"z.csv": text(ROWS + 50).replace(",a\n", ",longer\n", 9)})
    assert train(**options) == train_rows("a.csv", ROWS + 50)


def test_namesakes_in_hive_folders_split_apart_and_alike_from_any_source(train, tmp_path):
    source = write_files(tmp_path / "in", {f"day={day}/part-0.csv": text(40) for day in (1, 2)})
    first, second = (train_rows(f"day={day}/part-0.csv", 40) for day in (1, 2))
    assert first != second and train() == first + second
    assert train(source / "day=2", "other") == second


@pytest.mark.parametrize("dtype", [pa.int16(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(9, 2)], ids=str)
def test_equal_keys_split_alike_whatever_their_type(train, tmp_path, dtype):
    def keyed(keys):
        return write_files(tmp_path / str(keys.type), {"a.parquet": pa.table({"id": range(len(keys)), "key": keys})})

    keys, split = pa.array([None, *range(300)]), HALVES | {"by": "key"}
    assert train(keyed(keys.cast(pa.int16()).cast(dtype)), "typed", split) == train(keyed(keys), "plain", split)


def test_equal_fractions_and_large_keys_split_alike(train, tmp_path):
    def keyed(name, keys):
        source = write_files(tmp_path / name, {"a.parquet": pa.table({"id": range(len(keys)), "key": keys})})
        return train(source, f"{name}-out", HALVES | {"by": "key"})

    tenths = [Decimal(n) / 10 for n in range(-99, 99)]
    assert keyed("decimal", pa.array(tenths)) == keyed("float", pa.array(map(float, tenths)))
    large = [2**63 + 2048 * n for n in range(99)]
    assert keyed("unsigned", pa.array(large, pa.uint64())) == keyed("double", pa.array(map(float, large)))
