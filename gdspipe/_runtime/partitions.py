"""The Dask DataFrame of `read`. A worker holds the partitions that it has made until Dask takes them over."""

import contextlib
import functools
import importlib.util
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dask
import dask.dataframe as dd
import distributed
import pyarrow as pa

from gdspipe._compute.dataframes import cudf_holds, to_exact_pandas
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._frame import empty_table
from gdspipe._runtime import dask_internals
from gdspipe._runtime.session import Session

_CALL_SECONDS = 5
_held: dict[str, dict[str, object]] = {}  # by the token of a read, and then by partition
_ended: set[str] = set()  # Late attempts of these reads must leave nothing behind.


def hold(token: str, partitions: Mapping[str, object]) -> None:
    _held.setdefault(token, {}).update(partitions)
    if token in _ended:
        _discard(token)


def _hand_over(token: str, name: str, path: str) -> Any:
    """A task whose result is a held partition. Dask runs it again when its worker is lost, and it must then fail."""
    partition = _held.get(token, {}).pop(name, None)
    if partition is None:
        raise GdspipeError(f"{path}: a partition was lost with the worker that held it.\nCall gdspipe.read() again.")
    return partition


def _discard(token: str) -> None:
    _ended.add(token)
    _held.pop(token, None)


class Partitions:
    """The client's side of one read."""

    def __init__(self, session: Session, schema: pa.Schema) -> None:
        self.token, self.on_gpu, self._session = uuid.uuid4().hex, session.setup.engine == "gpu", session
        self._empty = _empty_cudf(schema) if self.on_gpu else to_exact_pandas(empty_table(schema))
        self.by_shard: dict[int, tuple[str, list[tuple[str, distributed.Future]]]] = {}  # its worker, and its subsets

    def claim(self, shard: int, address: str, subsets: Mapping[str, str], path: str) -> None:
        """Have Dask take over a shard's partitions. `subsets` has the subset of each, by its name."""
        submit = functools.partial(self._session.client.submit, _hand_over, self.token, workers=[address])
        futures = [(subset, submit(name, path, key=f"gdspipe-partition-{name}")) for name, subset in subsets.items()]
        self.by_shard[shard] = address, futures

    def settle(self) -> None:
        """Wait until Dask has the partitions, and forget the shards of workers that were lost meanwhile."""
        session, client = self._session, self._session.client
        while True:
            self.by_shard = {id: found for id, found in self.by_shard.items() if found[0] in session.members}
            futures = [future for _, every in self.by_shard.values() for _, future in every]
            with contextlib.suppress(TimeoutError), client.as_current():
                distributed.wait(futures, timeout=1)
                break
            list(session.events())
        dask_internals.unpin(client, futures)
        alive = client.nthreads()
        for id, (address, every) in list(self.by_shard.items()):
            if address not in alive or any(future.status != "finished" for _, future in every):
                del self.by_shard[id]

    def close(self) -> None:
        """Drop what the attempts that lost have left, without waiting long for a frozen worker."""
        with contextlib.suppress(Exception):
            self._session.client.run(_discard, self.token, on_error="ignore", callback_timeout=_CALL_SECONDS)

    def frames(self, shards: Sequence[int], subsets: Iterable[str]) -> dict[str, dd.DataFrame]:
        if not self.on_gpu:
            dask_internals.allow_nullable_quantiles()
            with contextlib.suppress(TimeoutError):
                self._session.client.run(
                    dask_internals.allow_nullable_quantiles, on_error="ignore", callback_timeout=_CALL_SECONDS
                )
        every = [partition for shard in shards for partition in self.by_shard[shard][1]]
        return {name: _frame([future for subset, future in every if subset == name], self._empty) for name in subsets}


def _empty_cudf(schema: pa.Schema) -> Any:
    if not importlib.util.find_spec("dask_cudf"):
        raise GdspipeError(
            "A frame on GPUs needs dask-cudf on this client too.\n"
            "Install the cu12 or cu13 extra of gdspipe, or pass engine='cpu'."
        )
    for field in schema:
        if not cudf_holds(field.type):
            raise UsageError(
                f"A cuDF DataFrame cannot hold column {field.name!r} ({field.type}).\n"
                "Leave it out with columns=, take a struct's fields with ops.Derive, or pass engine='cpu'."
            )
    import cudf
    import dask_cudf  # noqa: F401 (it registers cuDF with Dask)

    return cudf.DataFrame.from_arrow(empty_table(schema))


def _frame(futures: list[distributed.Future], empty: Any) -> Any:
    with dask.config.set({"dataframe.convert-string": False}):  # That would make text of any object column.
        if not futures:
            return dd.from_pandas(empty, npartitions=1, sort=False)
        return dd.from_delayed(futures, meta=empty, prefix="gdspipe-frame", verify_meta=False)
