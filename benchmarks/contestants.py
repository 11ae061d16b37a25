"""The same jobs as each tool's users would write them. Every job returns the number of rows that it decoded."""

import contextlib
import functools
import importlib.util
import logging
import mmap
import os
import resource
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from criteo_data import INTEGERS, NAMES, STRINGS

Jobs = dict[str, Callable[[list[str], Path], int]]
RECIPE = Path(__file__).parents[1] / "pipelines" / "criteo.yaml"
BUCKETS = 1_000_000
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}


def yield_while_waiting() -> None:
    """As gdspipe's workers do, so that waiting threads leave their cores to KvikIO's."""
    from cuda.bindings import runtime

    runtime.cudaSetDeviceFlags(runtime.cudaDeviceScheduleYield)


def etl_pipeline() -> Any:
    from gdspipe import Pipeline, ops

    steps = [ops.FillMissing("I*", value=0), ops.Clip("I*", min=0), ops.Log1p("I*"), ops.Cast("I*", to="float32")]
    return Pipeline([*steps, ops.HashBucket("C*", buckets=BUCKETS)])


@contextlib.contextmanager
def gdspipe_defaults() -> Iterator[Jobs]:
    import gdspipe
    from gdspipe._runtime.cluster import start_local

    logging.getLogger("gdspipe").setLevel(logging.ERROR)
    etl = etl_pipeline()
    with start_local("gpu", 1, small=False) as client:

        def run(files: list[str], out: Path, pipeline: Any = None) -> int:
            sources = files if len(files) < 100 else os.path.dirname(files[0])
            report = gdspipe.ingest(sources, out if pipeline else None, client, pipeline)
            assert report["engine"] == "gpu" and not report["off_fast_path"], report
            return report["rows_written"]

        scans = dict.fromkeys(("parquet", "tsv", "small", "cold"), run)
        yield scans | {"etl": functools.partial(run, pipeline=etl), "recipe": functools.partial(run, pipeline=RECIPE)}


def _count(frame: Any) -> int:
    """Of whole partitions, so that Dask neither drops columns nor answers from the footers."""
    import dask

    return sum(dask.compute(*map(dask.delayed(len), frame.to_delayed())))


def _dense(frame: Any) -> Any:
    import cudf
    import cupy

    return {name: cudf.Series(cupy.log1p(frame[name].fillna(0).clip(lower=0).values)) for name in INTEGERS}


def _etl(frame: Any) -> Any:
    import cudf

    frame = frame.reset_index(drop=True)
    dense = {name: column.astype("float32") for name, column in _dense(frame).items()}
    hashed = {name: (frame[name].hash_values() % BUCKETS).astype("int32") for name in STRINGS}
    return cudf.DataFrame({"label": frame["label"], **dense, **hashed})


def _written(folder: Path) -> int:
    import pyarrow.parquet as pq

    return sum(pq.read_metadata(path).num_rows for path in folder.rglob("*.parquet"))


def _prepare(frame: Any) -> Any:
    import cupy

    frame = frame.reset_index(drop=True)
    return frame.assign(**_dense(frame), train=cupy.random.RandomState(7).rand(len(frame)) < 0.9)


def _statistics(frame: Any) -> dict[str, Any]:
    train = frame[frame["train"]]
    dense = {name: (len(train), float(train[name].sum()), float((train[name] ** 2).sum())) for name in INTEGERS}
    return dense | {name: train[name].value_counts(sort=False) for name in STRINGS}


def _fit(name: str, *parts: dict[str, Any]) -> Any:
    import cudf

    if name in INTEGERS:
        count, total, squares = map(sum, zip(*(part[name] for part in parts), strict=True))
        return total / count, ((squares - total**2 / count) / (count - 1)) ** 0.5
    counts = cudf.concat([part[name] for part in parts]).groupby(level=0, sort=False).sum()
    ranked = cudf.DataFrame({"key": counts.index, "count": counts.values})
    ranked = ranked[ranked["count"] >= 2].sort_values(["count", "key"], ascending=[False, True])
    return cudf.Index(ranked["key"].head(10_000_000 - 2))


def _apply(frame: Any, path: Path, *fitted: Any) -> None:
    import cudf
    import cupy

    columns = {"label": frame["label"].astype("float32")}
    for name, found in zip(NAMES[1:], fitted, strict=True):
        if name in INTEGERS:
            columns[name] = ((frame[name] - found[0]) / found[1]).astype("float32")
        else:
            ids = cupy.where(frame[name].isna().values, 0, found.get_indexer(frame[name]) + 2)
            columns[name] = cudf.Series(ids.astype("int32"))
    order = cupy.random.RandomState(7).permutation(len(frame))
    result, train = cudf.DataFrame(columns).take(order), frame["train"].values[order]
    result[train].to_parquet(path.parent / "train" / path.name, index=False)
    result[~train].to_parquet(path.parent / "valid" / path.name, index=False)


@contextlib.contextmanager
def dask_cudf_client(*, tuned: bool) -> Iterator[Any]:
    """Tuned: four threads with a stream each, an RMM pool, no spilling, 12 KvikIO threads and our CUDA settings."""
    if tuned:
        os.environ.update(CUDF_PER_THREAD_STREAM="1", KVIKIO_NTHREADS="12", CUDA_DEVICE_MAX_CONNECTIONS="32")
    import dask_cudf  # noqa: F401 (importing it is no part of a job's time)
    from dask_cuda import LocalCUDACluster
    from distributed import Client

    settings = {"threads_per_worker": 4, "rmm_pool_size": 0.5, "device_memory_limit": None} if tuned else {}
    with LocalCUDACluster(n_workers=1, **LOOPBACK, **settings) as cluster, Client(cluster) as client:
        if tuned:
            client.run(yield_while_waiting)
        yield client


@contextlib.contextmanager
def dask_cudf_with(*, tuned: bool) -> Iterator[Jobs]:
    def tsv(files: list[str]) -> Any:
        types = dict.fromkeys(NAMES, "int64") | dict.fromkeys(STRINGS, "str")
        return dask_cudf.read_csv(files, sep="\t", header=None, names=NAMES, dtype=types)

    def etl(files: list[str], out: Path) -> int:
        dask_cudf.read_parquet(files).map_partitions(_etl).to_parquet(str(out), write_index=False)
        return _written(out)

    def recipe(files: list[str], out: Path) -> int:
        for subset in ("train", "valid"):
            (out / subset).mkdir(parents=True)
        parts = [dask.delayed(_prepare)(part) for part in tsv(files).to_delayed()]
        statistics = [dask.delayed(_statistics)(part) for part in parts]
        fitted = [dask.delayed(_fit)(name, *statistics) for name in NAMES[1:]]
        dask.compute([dask.delayed(_apply)(part, out / f"{n}.parquet", *fitted) for n, part in enumerate(parts)])
        return _written(out)

    def parquet(files: list[str], out: Path) -> int:
        return _count(dask_cudf.read_parquet(files))

    def small(files: list[str], out: Path) -> int:
        return _count(dask_cudf.read_parquet(os.path.dirname(files[0])))

    with dask_cudf_client(tuned=tuned):
        import dask
        import dask_cudf

        scans: Jobs = {"parquet": parquet, "tsv": lambda files, out: _count(tsv(files))}
        yield scans | ({"etl": etl, "recipe": recipe, "small": small, "cold": parquet} if tuned else {})


@contextlib.contextmanager
def cudf_polars_with(executor: str) -> Iterator[Jobs]:
    """A null count of every column makes it decode them. The in-memory executor takes a file at a time.

    It sits out the small files, which it reads many times slower than the streaming one.
    """
    os.environ.update(KVIKIO_NTHREADS="12", CUDA_DEVICE_MAX_CONNECTIONS="32")
    import polars as pl

    yield_while_waiting()
    engine = pl.GPUEngine(executor=executor, raise_on_fail=True)
    schema = dict.fromkeys(NAMES, pl.Int64) | dict.fromkeys(STRINGS, pl.String)

    def count(files: list[str]) -> int:
        tsv = functools.partial(pl.scan_csv, separator="\t", has_header=False, schema=schema)
        frame = (pl.scan_parquet if files[0].endswith(".parquet") else tsv)(files)
        return frame.select(pl.all().null_count(), pl.len()).collect(engine=engine)["len"][0]

    def scan(files: list[str], out: Path) -> int:
        return count(files) if executor == "streaming" else sum(pool.map(count, [[path] for path in files]))

    with ThreadPoolExecutor(4) as pool:
        yield dict.fromkeys(("parquet", "tsv", "small") if executor == "streaming" else ("parquet", "tsv"), scan)


@contextlib.contextmanager
def read_alone() -> Iterator[Jobs]:
    """KvikIO into device memory, with nothing decoded; and for a cold cache, the disk's own rate for direct reads."""
    os.environ.update(KVIKIO_NTHREADS="16", KVIKIO_COMPAT_MODE="ON", CUDA_DEVICE_MAX_CONNECTIONS="32")
    import kvikio
    import rmm

    local = threading.local()

    def read(path: str) -> int:
        if getattr(local, "size", 0) < (size := os.path.getsize(path)):
            local.buffer, local.size = rmm.DeviceBuffer(size=size + size // 8), size + size // 8
        with kvikio.CuFile(path) as file:
            assert file.pread(local.buffer, size).get() == size
        return 0

    def read_direct(path: str) -> int:
        descriptor, buffer = os.open(path, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4 << 20)
        while os.readv(descriptor, [buffer]) == len(buffer):
            pass
        os.close(descriptor)
        return 0

    with ThreadPoolExecutor(4) as few, ThreadPoolExecutor(16) as many:
        warm: Jobs = dict.fromkeys(("parquet", "tsv"), lambda files, out: sum(few.map(read, files)))
        yield warm | {"cold": lambda files, out: sum(many.map(read_direct, files))}


@contextlib.contextmanager
def decode_alone() -> Iterator[Jobs]:
    """cuDF's Parquet decoder on eight streams, in calls as large as gdspipe's, from bytes already on the GPU.

    Small files come from their paths, since it would fetch each footer back from the GPU by itself.
    """
    os.environ.update(KVIKIO_NTHREADS="12", CUDA_DEVICE_MAX_CONNECTIONS="32")
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    import pylibcudf as plc
    import rmm
    from rmm.pylibrmm.stream import CudaStreamFlags, Stream

    yield_while_waiting()
    rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource(0))
    streams = [Stream(flags=CudaStreamFlags.NON_BLOCKING) for _ in range(8)]
    loaded = functools.cache(lambda path: rmm.DeviceBuffer.to_device(Path(path).read_bytes()))

    def decode(together: int, stream: Stream, sources: list[Any]) -> int:
        rows = 0
        for start in range(0, len(sources), together):
            source = plc.io.SourceInfo(sources[start : start + together])
            options = plc.io.parquet.ParquetReaderOptions.builder(source).build()
            rows += plc.io.parquet.read_parquet(options, stream=stream).tbl.num_rows()
        stream.synchronize()
        return rows

    def scan(sources: list[Any], together: int) -> int:
        return sum(pool.map(functools.partial(decode, together), streams, [sources[n::8] for n in range(8)]))

    with ThreadPoolExecutor(8) as pool:
        yield {
            "parquet": lambda files, out: scan(list(map(loaded, files)), 2),
            "small": lambda files, out: scan(files, 500),
        }


CONTESTANTS: dict[str, Callable[[], contextlib.AbstractContextManager[Jobs]]] = {
    "gdspipe": gdspipe_defaults,
    "dask-cudf": functools.partial(dask_cudf_with, tuned=False),
    "dask-cudf-tuned": functools.partial(dask_cudf_with, tuned=True),
    "read-alone": read_alone,
    "decode-alone": decode_alone,
}
if importlib.util.find_spec("cudf_polars"):
    CONTESTANTS |= {f"polars-{name}": functools.partial(cudf_polars_with, name) for name in ("in-memory", "streaming")}
