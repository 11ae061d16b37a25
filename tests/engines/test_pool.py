import pyarrow as pa
import pytest

import gdspipe
from gdspipe import ops
from tests.runtime.hosts import until
from tests.support import read_output, write_files

GIB = 1 << 30


@pytest.mark.gpu
def test_an_idle_worker_gives_its_gpu_memory_back(gpu_client, tmp_path):
    def greedy(frame):
        import rmm

        rmm.DeviceBuffer(size=GIB)
        return frame

    def reserved(when):
        from cuda.bindings import driver

        from gdspipe._runtime.worker import _device

        asked = getattr(driver.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_RESERVED_MEM_{when}")
        return int(driver.cuMemPoolGetAttribute(_device().pool.handle, asked)[1])

    table = pa.table({"n": [1, 2, 3]})
    source = write_files(tmp_path / "in", {"a.parquet": table})
    pipeline = gdspipe.Pipeline([ops.Map(greedy, schema=table.schema)])
    for out in (tmp_path / "first", tmp_path / "second"):
        gdspipe.ingest(source, out, gpu_client, pipeline)
        assert read_output(out)["n"].to_pylist() == [1, 2, 3]
        assert max(gpu_client.run(reserved, "HIGH").values()) >= GIB
        until(lambda: max(gpu_client.run(reserved, "CURRENT").values()) < GIB // 2, "the pool to shrink")
