"""Folders of parts whose rows can be checked one by one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

COLUMNS = {"id": "id", "dense": "I*", "sparse": ["C2", "C1"], "tags": "tags"}


def row(number):
    """What every column holds follows from the id, so a row that was torn apart shows."""
    tags = [number + step for step in range(number % 4)]
    return {"id": number, "dense": [number / 2, -number], "sparse": [number % 7, number * 3], "tags": tags}


def write(folder, sizes, row_group_size=16):
    folder.mkdir(parents=True, exist_ok=True)
    start = 0
    for index, size in enumerate(sizes):
        rows = [row(number) for number in range(start, start + size)]
        table = {
            "note": pa.array([{"a": "unused", "b": None}] * size, pa.struct({"a": pa.string(), "b": pa.int8()})),
            "id": pa.array([one["id"] for one in rows], pa.int64()),
            "I1": pa.array([one["dense"][0] for one in rows], pa.float32()),
            "I2": pa.array([one["dense"][1] for one in rows], pa.float32()),
            "C1": pa.array([one["sparse"][1] for one in rows], pa.int64()),
            "C2": pa.array([one["sparse"][0] for one in rows], pa.int32()),
            "tags": pa.array([one["tags"] for one in rows], pa.list_(pa.int32())),
        }
        pq.write_table(pa.table(table), folder / f"part-{index:03}.parquet", row_group_size=row_group_size)
        start += size
    return folder


def one_part(folder, write_statistics=True, **columns):
    pq.write_table(pa.table(columns), folder / "part-0.parquet", write_statistics=write_statistics)
    return folder


def ids(batches):
    """The ids of each batch, having checked every other value against them."""
    found = []
    for batch in batches:
        found.append(batch["id"].tolist())
        expected = [row(number) for number in found[-1]]
        values, offsets = (tensor.tolist() for tensor in batch["tags"])
        assert batch["dense"].tolist() == [one["dense"] for one in expected]
        assert batch["sparse"].tolist() == [one["sparse"] for one in expected]
        assert values == [tag for one in expected for tag in one["tags"]]
        assert offsets == np.cumsum([0] + [len(one["tags"]) for one in expected]).tolist()
    return found


def flat(lists):
    return [item for one in lists for item in one]
