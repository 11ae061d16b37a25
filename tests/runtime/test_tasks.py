import asyncio
import threading

from distributed import get_task_stream

import gdspipe
from gdspipe._runtime.cluster import start_local
from tests.runtime.hosts import numbered, until
from tests.support import write_files


def test_files_named_one_by_one_are_inspected_and_read_together(cpu_client, tmp_path):
    """As after a shell has expanded a glob. A task for each file would cost more than reading it."""
    write_files(tmp_path, {f"{n:02}.csv": f"a,b\n{n},x\n" for n in range(30)})
    with get_task_stream(cpu_client) as stream:
        report = gdspipe.ingest(sorted(tmp_path.iterdir()), client=cpu_client)
    labels = [task["key"].rpartition("-")[0] for task in stream.data]
    assert (report["rows_read"], labels.count("gdspipe-inspect"), labels.count("gdspipe-scan")) == (30, 1, 1)


def test_a_run_leaves_no_task_on_the_scheduler(cpu_client, tmp_path):
    def ours(dask_scheduler):
        return {key for key in dask_scheduler.tasks if str(key).startswith("gdspipe-")}

    before = cpu_client.run_on_scheduler(ours)
    source = numbered(tmp_path / "in", {f"{n}.csv": [n] for n in range(5)})
    assert gdspipe.ingest(source, client=cpu_client, shard_size=1)["rows_read"] == 5
    assert until(lambda: cpu_client.run_on_scheduler(ours) <= before, "the release of every task")


def test_a_run_that_starts_during_a_heartbeat_keeps_its_worker(tmp_path):
    """A GPU worker's heartbeat awaits its metrics one by one. Here one waits until the run is over."""
    waiting, over = threading.Event(), threading.Event()

    async def slow_metric(worker):
        waiting.set()
        await asyncio.to_thread(over.wait, 15)
        return 0

    source = numbered(tmp_path / "in", {"a.csv": [1, 2]})
    with start_local("cpu", 1, small=True) as client:
        (worker,) = client.cluster.workers.values()
        worker.metrics = worker.metrics | {"slow": slow_metric}
        assert waiting.wait(15)
        assert gdspipe.ingest(source, client=client)["rows_read"] == 2
        over.set()
        state = client.cluster.scheduler.workers[worker.address]
        assert until(lambda: "slow" in state.metrics, "that heartbeat", 10)
