"""A fit counts in each worker's own table, and the write reuses the shards that the fit has decoded."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gdspipe
from gdspipe import Pipeline, ops
from gdspipe._compute.host_counter import HostCounter
from gdspipe._engines import kept
from gdspipe._job import statistics
from gdspipe._output import exchange
from gdspipe._runtime import run_memory
from tests.pipeline.local import encoded, ranked
from tests.runtime.hosts import until
from tests.support import read_output, write_files

ROWS = 60_000
RNG = np.random.default_rng(0)
WORDS = [None if n == 3 else f"w{n:x}" * (1 + n % 5) for n in (RNG.zipf(1.2, ROWS) % 10**6).tolist()]
NUMBERS = (RNG.zipf(1.5, ROWS) % 1000).tolist()
STEPS = [ops.Categorify(["word", "number"], min_count=2)]
SPLIT = {"fractions": {"train": 0.8, "valid": 0.2}, "seed": 3}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    lines = (f"{n},{word or ''},{number}\n" for n, (word, number) in enumerate(zip(WORDS, NUMBERS, strict=True)))
    return write_files(tmp_path_factory.mktemp("in"), {"a.csv": "n,word,number\n" + "".join(lines)}) / "a.csv"


def check(table, fitted_on=range(ROWS)):
    table = table.sort_by("n")
    assert table["n"].to_pylist() == list(range(ROWS))
    for name, values in (("word", WORDS), ("number", NUMBERS)):
        assert table[name].to_pylist() == encoded(values, ranked([values[row] for row in fitted_on], 2))


def subsets(out):
    return [read_output(out / name) for name in SPLIT["fractions"]]


def test_the_source_is_read_once(ingest, source, tmp_path):
    report = ingest(source, tmp_path, pipeline=Pipeline(STEPS), shard_size="48KiB")
    check(read_output(tmp_path))
    assert report.shards > 16 and report.bytes_read == source.stat().st_size


def test_counting_the_rows_for_a_split_reads_nothing_more(ingest, source, tmp_path):
    report = ingest(source, tmp_path / "cut", pipeline=Pipeline(STEPS, split=SPLIT), shard_size="48KiB")
    ingest(source, tmp_path / "whole", pipeline=Pipeline(split=SPLIT))
    train, valid = subsets(tmp_path / "cut")
    assert train["n"].equals(subsets(tmp_path / "whole")[0]["n"])
    check(pa.concat_tables([train, valid]), train["n"].to_pylist())
    assert report.bytes_read == source.stat().st_size


@pytest.mark.gpu
@pytest.mark.parametrize("split", [None, SPLIT, {"where": {"train": "n % 4 > 0", "valid": "true"}}], ids=range(3))
def test_a_shuffle_has_one_order_on_both_engines(gpu_client, cpu_client, source, tmp_path, split):
    def parts(client, engine):
        pipeline = Pipeline(STEPS, split=split, shuffle={"seed": 7})
        gdspipe.ingest(source, tmp_path / engine, client, pipeline, engine=engine, shard_size="48KiB")
        return [pq.read_table(part) for part in sorted((tmp_path / engine).rglob("*.parquet"))]

    assert parts(gpu_client, "gpu") == parts(cpu_client, "cpu")


@pytest.mark.gpu
def test_a_vocabulary_that_fills_a_small_table(gpu_client, tmp_path):
    keys = np.random.default_rng(1).integers(0, 1_500_000, 3_000_000)
    pq.write_table(pa.table({"key": keys}), tmp_path / "a.parquet", row_group_size=100_000)
    pipeline, options = Pipeline([ops.Categorify("key", min_count=3)]), {"gpu_memory": "256MiB", "shard_size": "1MiB"}
    gdspipe.ingest(tmp_path / "a.parquet", tmp_path / "out", gpu_client, pipeline, **options)
    values, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    ids = np.argsort(np.lexsort((values, -counts))) + 2
    assert (read_output(tmp_path / "out")["key"].to_numpy() == np.where(counts >= 3, ids, 1)[places]).all()


class TestOnThisProcess:
    """The small CPU cluster runs in this process, so its memory can be watched and disturbed."""

    @pytest.fixture
    def run(self, cpu_client, source, tmp_path):
        def run():
            report = gdspipe.ingest(source, tmp_path, cpu_client, Pipeline(STEPS), shard_size="48KiB")
            check(read_output(tmp_path))
            return report.bytes_read / source.stat().st_size

        return run

    @pytest.fixture
    def spills(self, monkeypatch):
        found, write = [], exchange.write_buckets
        monkeypatch.setattr(exchange, "write_buckets", lambda *arguments: found.append(1) or write(*arguments))
        return found

    def test_nothing_is_spilled_or_left_behind(self, run, spills):
        assert (run(), spills) == (1, [])
        until(lambda: not run_memory._memories, "the worker to drop the run's memory")

    def test_shards_beyond_the_budget_are_read_again(self, run, monkeypatch):
        monkeypatch.setattr("gdspipe._job.run._MOST_KEPT_ON_HOST", 700_000)
        assert 1.2 < run() < 1.8

    def test_a_full_table_drains(self, run, spills, monkeypatch):
        monkeypatch.setattr("gdspipe._compute.cpu.CpuCompute.counter", lambda self, memory: HostCounter(50_000))
        assert run() == 1 and 2 < len(spills) < 40

    def test_a_table_with_a_shard_that_the_client_did_not_accept_is_dropped(self, run, spills, monkeypatch):
        add = statistics._Table.add

        def twice(table, compute, shard, keys, sink):
            return add(table, compute, -1, keys, sink) and add(table, compute, shard, keys, sink)

        monkeypatch.setattr(statistics._Table, "add", twice)
        assert run() == 1 and spills

    def test_a_table_that_ran_out_of_memory_while_adding_is_dropped(self, run, monkeypatch):
        calls, add = Counter(), HostCounter.add

        def failing(counter, compute, batches):
            add(counter, compute, batches)
            calls["add"] += 1
            if calls["add"] == 5:
                raise MemoryError

        monkeypatch.setattr(HostCounter, "add", failing)
        assert run() > 2
        assert not kept.drop_kept_shards()
