import time

import distributed
import pyarrow as pa

import gdspipe
from gdspipe import ops
from tests.runtime.hosts import numbered, until


def test_a_cluster_with_no_workers_starts_some_keeps_them_for_the_run_and_then_lets_them_go(tmp_path):
    def slowly(frame):
        time.sleep(0.5)  # The other worker is idle meanwhile.
        return frame

    pipeline = gdspipe.Pipeline([ops.Map(slowly, pa.schema({"n": pa.int64(), "s": pa.string()}))])
    local = {
        "processes": False,
        "protocol": "tcp",
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(n_workers=0, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        adaptive = cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=1)
        report = gdspipe.ingest(numbered(tmp_path, {"a.csv": range(9)}), None, client, pipeline, workers=2)
        assert (report.rows_read, len(report.workers), report.notices) == (9, 2, [])
        assert [step["status"] for _, step in adaptive.log][:1] == ["up"]
        until(lambda: not cluster.scheduler.workers, "the workers to be stopped", 30)
