"""Each use of Dask that its public API does not promise. The dashboard tests cover `add_page` on a stock scheduler."""

import sys

import pytest

from gdspipe._runtime import dask_internals
from tests.runtime.hosts import until


def test_a_function_runs_on_the_scheduler(cpu_client):
    assert cpu_client.sync(dask_internals.on_scheduler, cpu_client, divmod, 7, 2) == (3, 1)
    assert dask_internals.scheduler_python(cpu_client, 10).startswith("{}.{}.".format(*sys.version_info))
    assert cpu_client.run_on_scheduler(dask_internals.dashboard_prefix) is None


def test_the_poll_and_the_resources_describe_each_worker(cpu_client):
    ((address, threads),) = cpu_client.nthreads().items()

    def poll():
        return cpu_client.run_on_scheduler(dask_internals.worker_poll())[address]

    until(lambda: not poll()[1], "a heartbeat that has no task of an earlier test")
    silence, _, python = poll()
    assert 0 <= silence < 20 and python.startswith("{}.{}.".format(*sys.version_info))
    assert dask_internals.resources(cpu_client.cluster.workers[0]) == (threads, None, False)


def test_a_result_is_fetched_or_known_to_be_missing(cpu_client):
    future = cpu_client.submit(divmod, 7, 2)
    future.result()
    assert cpu_client.sync(dask_internals.fetch, cpu_client, future.key) == [(3, 1)]
    assert cpu_client.sync(dask_internals.fetch, cpu_client, "no-such-task") == []


def test_a_task_calls_a_function_on_a_worker(cpu_client):
    (address,) = cpu_client.nthreads()
    assert cpu_client.submit(dask_internals.on_peer, address, 10, divmod, 7, 2).result() == (3, 1)
    with pytest.raises(OSError, match="by zero"):
        cpu_client.submit(dask_internals.on_peer, address, 10, divmod, 7, 0).result()


def test_a_task_is_unpinned(cpu_client):
    future = cpu_client.submit(abs, -1, workers=list(cpu_client.nthreads()))
    assert future.result() == 1
    task = cpu_client.cluster.scheduler.tasks[future.key]
    assert task.worker_restrictions
    dask_internals.unpin(cpu_client, [future])
    assert not task.worker_restrictions


def test_tasks_that_leave_the_pool_free_their_threads_and_learn_that_they_are_abandoned(cpu_client, tmp_path):
    def wait(name):
        dask_internals.leave_thread_pool()
        dask_internals.leave_thread_pool()
        task = dask_internals.current_task()
        (tmp_path / f"{name}.started").touch()
        until(lambda: dask_internals.is_abandoned(*task), "its release", 20)
        (tmp_path / f"{name}.ended").touch()

    count = sum(cpu_client.nthreads().values()) + 1
    futures = cpu_client.map(wait, range(count))
    assert dask_internals.current_task() is None
    until(lambda: len(list(tmp_path.glob("*.started"))) == count, "more tasks than threads", 20)
    assert not list(tmp_path.glob("*.ended"))
    cpu_client.cancel(futures)
    until(lambda: len(list(tmp_path.glob("*.ended"))) == count, "their end", 20)


def test_quantiles_take_nullable_integers():
    import dask.dataframe as dd
    import pandas as pd

    dask_internals.allow_nullable_quantiles()
    numbers = dd.from_pandas(pd.Series([1, None, 3], dtype="Int64"), npartitions=1)
    assert numbers.quantile(0.5).compute(scheduler="sync") == 2
