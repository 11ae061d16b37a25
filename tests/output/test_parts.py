"""A file's rows can be cut out of a pack's parts later only if the writer knows where they lie."""

import pyarrow as pa
import pytest

from gdspipe._engines.cpu import CpuLane
from gdspipe._frame import ORIGIN
from gdspipe._model import Piece, Shard
from gdspipe._output.parts import PartWriter


@pytest.fixture
def lane(compute):
    if compute.engine == "cpu":
        return CpuLane()
    from gdspipe._engines.gpu.lane import GpuLane

    return GpuLane(compute.stream, 64 << 20, most_files=1, low_memory=False)


@pytest.mark.parametrize(
    ("parts", "rows_by_file"),
    [
        ([[1]], [0, 1, 0]),
        ([[0, 0, 2], [2, 2]], [2, 0, 3]),
        ([[1, 0]], None),
        ([[0] * 5000 + [2, 1]], None),
        ([[0, 2, 1], [2]], None),
    ],
)
def test_the_rows_of_each_file_are_counted_only_while_they_lie_in_order(lane, tmp_path, parts, rows_by_file):
    writer = PartWriter(lane, Shard(0, (1,), (Piece(0), Piece(1), Piece(2)), 0), str(tmp_path), "snappy")
    for files in parts:
        writer.add("", lane.compute.from_host(pa.table({"x": files, ORIGIN: pa.array(files, pa.int32())})))
    assert (writer.origins and writer.origins[""].tolist()) == rows_by_file
