"""Feed a folder of Parquet parts to PyTorch."""

import dataclasses
import importlib.util
import numbers
import os
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from gdspipe._model import JsonObject, StrPath

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("gdspipe.torch needs PyTorch: pip install 'gdspipe[torch]'", name="torch") from error

from gdspipe._errors import UsageError
from gdspipe._loader.batches import Batch, Pass
from gdspipe._loader.decoder import CpuDecoder, Decoder
from gdspipe._loader.fields import Selection
from gdspipe._loader.gauge import Gauge
from gdspipe._loader.hosts import Opened, open_own
from gdspipe._loader.listing import list_parts
from gdspipe._loader.schedule import HostSchedule, Schedule, Settings
from gdspipe._messages import parse_size
from gdspipe._model import Cache
from gdspipe._store import cache, store

__all__ = ["Loader"]

_STATE_VERSION = 2  # Version 1 has no "earlier".
_LEAST_EVEN = 0.95  # the smallest share of rows, against the largest, that passes without a warning


class Loader:
    """Batches of tensors from a folder of Parquet parts, decoded on the device that trains.

    Iterate over it directly, in place of a `DataLoader`. Every rank gets the same number of batches, and between them
    every row once an epoch, unless `drop_last` is set.

    Parameters
    ----------
    path
        The output of `gdspipe ingest`, or a subset of it such as `out/train`. Every rank must see that folder.
        If it was written with `--parts-dir`, all ranks make the loader together, and each reads its own host's parts.
    batch_size
        Rows in a batch of one rank.
    columns
        Maps each key of a batch to a column name (a 1-D tensor), or to a glob or list (a 2-D tensor). A column of
        lists gives `(values, offsets)`. By default every column is loaded under its own name.
    shuffle, seed
        Shuffle the row groups, and the rows within each buffer. The seed must be the same on every rank.
    rank, world_size
        By default those of `torch.distributed`, or a single process.
    drop_last
        Yield full batches only.
    device
        By default the current CUDA device if there is one and cuDF is installed, else the CPU.
    buffer_size
        Bytes of tensors that are shuffled together. With prefetching, up to five times as much is in use.
    cache_dir, cache_size
        For a `path` in a bucket: where on this host to keep what is downloaded, and the most to keep. Each rank then
        has the same rows in every epoch, in another order, so that it downloads them once.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        batch_size: int,
        columns: Selection | None = None,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        device: str | int | torch.device | None = None,
        buffer_size: str | int = "1GiB",
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: str | int | None = None,
    ) -> None:
        folder = store.folder(path)
        self._rank, world_size = _place_in_world(rank, world_size)
        self._settings = Settings(
            batch_size=_whole(batch_size, "batch_size", least=1),
            shuffle=_switch(shuffle, "shuffle"),
            seed=_whole(seed, "seed"),
            world_size=world_size,
            drop_last=_switch(drop_last, "drop_last"),
            buffer_size=parse_size(buffer_size, "buffer_size"),
            fixed_shares=cache_dir is not None and store.is_url(folder),
        )
        self._cache = cache.cache_of(cache_dir, cache_size)
        weakref.finalize(self, _end_downloads, self._cache, os.getpid())
        listing, self._decoder = list_parts(folder, self._cache), _decoder(device)
        opened = open_own(listing, columns, self._rank, world_size, self._decoder.pci)
        dataset, self._digest = opened.dataset, opened.digest
        self._fields, self._groups = dataset.fields, dataset.row_groups
        self._whole_epoch = _schedule(opened, self._settings, path)
        self._gauge: Gauge | None = None
        self._earlier: list[_Stint] = []  # of this epoch, on other ranks
        self._begin(0)
        if self.device.type == "cuda" and (slow := next((g for g in dataset.row_groups if g.host_only), None)):
            way_out = "`gdspipe ingest` writes parts that the GPU decodes."
            warnings.warn(f"{slow.part.path} is decoded on the host: {slow.host_only}. {way_out}", stacklevel=2)
        if not len(self):
            why = "too few rows for a full batch on every rank" if dataset.row_groups else "no rows"
            warnings.warn(f"{path} has {why}, so the loader yields nothing.", stacklevel=2)

    @property
    def device(self) -> torch.device:
        """Where the tensors are."""
        return self._decoder.device

    def __len__(self) -> int:
        """Batches in a whole epoch, the same on every rank."""
        return self._whole_epoch.batches

    def __iter__(self) -> Iterator[Batch]:
        if not self._resuming:
            was_whole = len(self) > 0 and self._yielded == self._schedule.batches
            self._begin(self._epoch + was_whole)
        return self._iterate()

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's shuffle, in place of the epoch after the last whole pass.

        Naming the epoch of a state just loaded keeps its place.
        """
        epoch = _whole(epoch, "epoch")
        if not (self._resuming and epoch == self._epoch):
            self._begin(epoch)

    def state_dict(self) -> JsonObject:
        """The place after the last batch yielded, as plain values. Ranks in step have equal states."""
        place = {
            "epoch": self._epoch,
            "batches": self._yielded,
            "earlier": [stint._asdict() for stint in self._earlier],
            **({"fixed_shares": True} if self._settings.fixed_shares else {}),
        }
        return {"version": _STATE_VERSION, **place, **self._identity()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass yield exactly the batches that were left when `state` was taken.

        With another `world_size`, and then any `batch_size`, the ranks share the rows that were left, each once.
        """
        if not isinstance(state, Mapping) or state.get("version") not in range(1, _STATE_VERSION + 1):
            raise UsageError("This is not a state from Loader.state_dict(), or it is from a newer gdspipe.")
        stints = [_stint(each) for each in (*state.get("earlier", ()), state)]
        is_resized = stints[-1].world_size != self._settings.world_size
        if isinstance(self._whole_epoch, HostSchedule) and (is_resized or state.get("data") != self._digest):
            raise UsageError(
                "Each rank reads its own host's parts, so a state resumes only with the same parts and columns, and "
                "the same ranks on each host. Restore those, or start a whole epoch with set_epoch()."
            )
        if bool(state.get("fixed_shares")) != self._settings.fixed_shares and any(s.world_size > 1 for s in stints):
            raise UsageError(
                "Of this loader and the state's, only one reads a bucket with a cache_dir, which changes each rank's "
                "rows. Make the loader as it was, or start a whole epoch with set_epoch()."
            )
        for name, value in self._identity().items():
            if state.get(name) != value and not (is_resized and name in _Stint._fields):
                what = "other files or columns" if name == "data" else f"{name}={state.get(name)}, not {value}"
                raise UsageError(
                    f"The state is of a loader with {what}, so resuming would lose or repeat rows. "
                    "Make the loader as it was, or start a whole epoch with set_epoch()."
                )
        if is_resized:
            stints.append(_Stint(self._settings.world_size, self._settings.batch_size, 0))
        epoch = _whole(state.get("epoch"), "The state's epoch")
        self._schedule = self._replay(epoch, stints)
        self._epoch, self._earlier, self._yielded, self._resuming = epoch, stints[:-1], stints[-1].batches, True

    def report(self) -> JsonObject:
        """What this rank read in its current or last pass, by which I/O path, and how long the training waited."""
        if not self._gauge:
            raise UsageError("The loader has read nothing yet. Call report() during or after a pass.")
        downloaded = cache.downloaded(self._cache) - self._downloaded_before
        return {"rank": self._rank, **self._gauge.summary(), "bytes_downloaded": downloaded}

    def _begin(self, epoch: int) -> None:
        self._epoch, self._schedule, self._yielded, self._resuming = epoch, self._whole_epoch, 0, False
        self._earlier = []

    def _identity(self) -> JsonObject:
        settings = {name: value for name, value in vars(self._settings).items() if name != "fixed_shares"}
        return settings | {"data": self._digest}

    def _replay(self, epoch: int, stints: list["_Stint"]) -> Schedule:
        """The schedule of the last stint, which shares out what the others left."""
        schedule, taken = None, 0
        for stint in stints:
            settings = dataclasses.replace(self._settings, world_size=stint.world_size, batch_size=stint.batch_size)
            if schedule:
                schedule = schedule.handed_over(epoch, taken, settings)
            else:
                schedule = self._whole_epoch if settings == self._settings else Schedule(self._groups, settings)
            taken = stint.batches
            if taken > schedule.batches:
                raise UsageError(f"The state is at batch {taken}, but its epoch has {schedule.batches}.")
        assert schedule
        return schedule

    def _iterate(self) -> Iterator[Batch]:
        self._resuming, first = False, self._yielded
        gauge = self._gauge = Gauge(self._decoder)
        self._downloaded_before = cache.downloaded(self._cache)
        asked = time.monotonic()
        batches = Pass(self._fields, self._decoder, gauge).batches(self._schedule, self._epoch, self._rank, first)
        with closing(gauge), closing(batches):
            for batch in batches:
                gauge.batches += 1
                gauge.wait_seconds += time.monotonic() - asked
                self._yielded = first + gauge.batches
                yield batch
                asked = time.monotonic()


class _Stint(NamedTuple):
    """The part of an epoch that ran on one number of ranks."""

    world_size: int
    batch_size: int
    batches: int


def _end_downloads(where: Cache, owner: int) -> None:
    """A forked process has a copy of the loader, but must leave its temporary cache alone."""
    if os.getpid() == owner:
        cache.end_run(where)


def _schedule(opened: Opened, settings: Settings, path: StrPath) -> Schedule:
    if not opened.shares:
        return Schedule(opened.dataset.row_groups, settings)
    sizes = [share.size for share in opened.shares]
    if min(sizes) < _LEAST_EVEN * max(sizes):
        effect = "leaves the surplus out of each epoch" if settings.drop_last else "gives some much smaller batches"
        warnings.warn(
            f"The ranks have from {min(sizes):,} to {max(sizes):,} rows of {path} on their hosts, which {effect}. "
            "Repeat the `gdspipe ingest` command with as many workers on each host as it has ranks.",
            stacklevel=3,
        )
    return HostSchedule(opened.dataset.row_groups, settings, opened.shares)


def _stint(state: Mapping[str, Any]) -> _Stint:
    least = {"world_size": 1, "batch_size": 1, "batches": 0}
    return _Stint(**{name: _whole(state.get(name), f"The state's {name}", least[name]) for name in least})


def _whole(value: Any, name: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def _switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {value!r}.")
    return value


def _place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size == 1:
        rank = rank or 0
    elif torch.distributed.is_available() and torch.distributed.is_initialized():
        rank = torch.distributed.get_rank() if rank is None else rank
        world_size = torch.distributed.get_world_size() if world_size is None else world_size
    elif not rank and world_size is None and os.environ.get("WORLD_SIZE", "1") == "1":
        rank, world_size = 0, 1
    if rank is None or world_size is None:
        raise UsageError(
            "This process is one of several, but torch.distributed is not initialised, so each would read every row. "
            "Make the loader after init_process_group(), or pass both rank and world_size."
        )
    rank, world_size = _whole(rank, "rank"), _whole(world_size, "world_size", least=1)
    if rank >= world_size:
        raise UsageError(f"rank counts from 0 and must be below world_size ({world_size}), not {rank}.")
    return rank, world_size


def _decoder(wanted: str | int | torch.device | None) -> Decoder:
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if wanted is None else wanted)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f"device takes 'cpu', 'cuda' or 'cuda:N', not {wanted!r}.") from error
    if device.type == "cpu":
        return CpuDecoder()
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"device takes 'cpu' or a CUDA device that PyTorch can see, not {wanted!r}.")
    if importlib.util.find_spec("pylibcudf") is None:
        need = "Loading on the GPU needs cuDF: pip install 'gdspipe[cu12]' or 'gdspipe[cu13]', or pass device='cpu'."
        if wanted is not None:
            raise UsageError(need)
        warnings.warn(f"The loader decodes on the CPU and yields CPU tensors. {need}", stacklevel=3)
        return CpuDecoder()
    from gdspipe._loader.gpu import gpu_decoder

    return gpu_decoder(torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index))
