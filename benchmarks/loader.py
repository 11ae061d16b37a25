"""Time gdspipe.torch.Loader against a PyTorch DataLoader that yields whole batches from pyarrow.

    python benchmarks/loader.py [--parts 32] [--rows 1000000] [--batch-size 65536] [--parts-dir]

Both read the same generated Parquet (a label, 13 float32 and 26 int32 ids, as the Criteo recipe writes) from a warm
page cache, shuffle it, and end with three tensors a batch on the device, where they are summed. Each is timed for a
whole epoch, first batch included, after an epoch of warm-up. The sums are checked against the generator's.

With --parts-dir, the loader is timed against itself instead: on the output of an ingest with that option, and without.
"""

import argparse
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import gdspipe
from gdspipe.torch import Loader

COLUMNS = {"dense": [f"I{n}" for n in range(1, 14)], "sparse": [f"C{n}" for n in range(1, 27)], "label": "label"}
CORES = len(os.sched_getaffinity(0))
Batch = dict[str, torch.Tensor]


def write_part(folder: Path, rows: int, number: int) -> np.ndarray:
    """Write one part, with ids of skewed frequency from vocabularies of 10 to 10 million; return its sums."""
    rng = np.random.default_rng(number)
    dense = [np.log1p(np.floor(rng.standard_exponential(rows, np.float32) * 50)) for _ in COLUMNS["dense"]]
    sparse = [np.exp(rng.random(rows, np.float32) * np.float32(np.log(size))) for size in np.logspace(1, 7, 26)]
    sparse = [column.astype(np.int32) for column in sparse]
    label = (rng.random(rows, np.float32) < 0.03).astype(np.int32)
    table = pa.table([label, *dense, *sparse], names=["label", *COLUMNS["dense"], *COLUMNS["sparse"]])
    pq.write_table(table, folder / f"part-{number:05}.parquet")
    return np.array([sum(column.sum(dtype=np.float64) for column in group) for group in (dense, sparse, [label])])


class ArrowBatches(IterableDataset):
    """The usual fast recipe: a worker reads whole parts, shuffles each, and yields ready batches."""

    def __init__(self, paths: list[Path], batch_size: int) -> None:
        self.paths, self.batch_size = paths, batch_size

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        for path in self.paths[worker.id :: worker.num_workers] if worker else self.paths:
            table = pq.ParquetFile(path).read(use_threads=worker is None)
            tensors = {"label": torch.tensor(table["label"].to_numpy())}
            for key in ("dense", "sparse"):
                by_column = np.stack([table[name].to_numpy() for name in COLUMNS[key]])
                tensors[key] = torch.from_numpy(by_column).T.contiguous()
            for rows in torch.randperm(table.num_rows).split(self.batch_size):
                yield {key: tensor.index_select(0, rows) for key, tensor in tensors.items()}


def epoch_seconds(loader: Iterable[Batch], device: torch.device, expected: np.ndarray) -> float:
    """The time of the second of two epochs."""
    for _ in range(2):
        began = time.perf_counter()
        sums = [
            batch[key].to(device, non_blocking=True).sum(dtype=torch.float64) for batch in loader for key in COLUMNS
        ]
        found = torch.stack(sums).view(-1, len(COLUMNS)).sum(0).cpu().numpy()
        seconds = time.perf_counter() - began
        np.testing.assert_allclose(found, expected, rtol=1e-9)
    return seconds


def compare_outputs(source: str, rows: int, batch_size: int, device: torch.device, expected: np.ndarray) -> None:
    """The two take turns, so that a busy moment of the machine counts against neither."""
    with tempfile.TemporaryDirectory() as home:
        loaders = {}
        for name, parts_dir in (("plain folder", None), ("--parts-dir", Path(home, "parts"))):
            report = gdspipe.ingest(source, out := Path(home, name), parts_dir=parts_dir)
            print(f"Ingest, {name}: {report.seconds:.2f} s on the {report.engine.upper()} engine")
            loaders[name] = Loader(out, batch_size, COLUMNS, device=device)
        rounds = [[rows / epoch_seconds(each, device, expected) / 1e6 for each in loaders.values()] for _ in range(7)]
    for name, rates in zip(loaders, np.transpose(rounds), strict=True):
        print(f"Loader, {name}: median {np.median(rates):.1f} M rows/s, from {min(rates):.1f} to {max(rates):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", type=int, default=32)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in each part")
    parser.add_argument("--batch-size", type=int, default=65_536)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--parts-dir", action="store_true")
    options = parser.parse_args()
    device, on_gpu = options.device, options.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --device cpu compares the CPU paths")

    with tempfile.TemporaryDirectory() as folder:
        with ThreadPoolExecutor(CORES) as pool:
            sums = list(pool.map(functools.partial(write_part, Path(folder), options.rows), range(options.parts)))
        paths = sorted(Path(folder).iterdir())
        stored = sum(path.stat().st_size for path in paths)
        where = torch.cuda.get_device_name(device) if on_gpu else "the CPU"
        print(f"{options.parts * options.rows:,} rows, {stored / 1e9:.2f} GB stored, to {where}; {CORES} cores")
        if options.parts_dir:
            compare_outputs(folder, options.parts * options.rows, options.batch_size, device, sum(sums))
            return

        rates = {}
        # Workers pass batches through /dev/shm, which containers often keep small. Each has about four there.
        fit = shutil.disk_usage("/dev/shm").free // (4 * options.batch_size * 160)
        for workers in dict.fromkeys((0, min(CORES, options.parts, fit))):
            parts = options.parts if workers else min(2, options.parts)  # One process is slow, and its rate steady.
            dataset = ArrowBatches(paths[:parts], options.batch_size)
            peer = DataLoader(dataset, None, num_workers=workers, pin_memory=on_gpu, persistent_workers=workers > 0)
            seconds = epoch_seconds(peer, device, sum(sums[:parts]))
            rates[f"DataLoader, {workers} workers"] = parts * options.rows / seconds
            del peer
        ours = Loader(folder, options.batch_size, COLUMNS, device=device)
        rate = rates["gdspipe.torch.Loader"] = options.parts * options.rows / epoch_seconds(ours, device, sum(sums))

    print(f"{'':<24}{'M rows/s':>10}{'gdspipe is':>12}")
    for name, other in rates.items():
        print(f"{name:<24}{other / 1e6:>10.1f}{rate / other:>11.1f}x")


if __name__ == "__main__":
    main()
