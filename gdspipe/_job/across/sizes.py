"""How many decoded bytes the parts of an exchange may have, on some workers."""

from dataclasses import dataclass

from gdspipe._runtime.worker import Setup
from gdspipe._runtime.workers import Workers, least_memory

_LEAST_SHARE_BYTES, _MOST_SHARE_BYTES = 8 << 20, 1 << 30
_FILE_BYTES = 256 << 20
_WORKING_COPIES = 12  # A window's arrays take several times as much as the narrow rows that it reads.
_LEAST_LANES = 8  # Up to so many, the number of lanes does not change the parts.
_MOST_RESIDENT_ON_HOST = 256 << 20
_LEAST_BUCKETS, _MOST_BUCKETS = 1 << 10, 1 << 13


@dataclass(frozen=True)
class Sizes:
    segment: int  # the most that a task works on at once
    key: int  # the most that one key may have
    resident: int  # of all the chunks in a worker's memory
    file: int = 0  # what smaller chunks are merged to, which only a GPU with little memory makes

    @classmethod
    def of(cls, workers: Workers, setup: Setup) -> "Sizes":
        task, total = min(info.task_memory for info in workers.infos.values()), least_memory(workers)
        segment = min(max(task // _WORKING_COPIES, 1), _MOST_SHARE_BYTES)
        if setup.engine == "gpu":  # A task that runs out of memory is tried again with the GPU to itself.
            return cls(segment, min(total // 16, 8 * _MOST_SHARE_BYTES), total // 2, _FILE_BYTES)
        return cls(segment, task // 2, min(total // 16, _MOST_RESIDENT_ON_HOST))

    @property
    def part(self) -> int:
        """The most that `--rows-per-file` puts in one."""
        return min(self.key, 2 * _MOST_SHARE_BYTES)

    def even_share(self, total: int, lanes: int) -> int:
        """One that gives every lane two, unless those would be too small to be worth their tasks."""
        return min(max(total // (2 * max(lanes, _LEAST_LANES)) + 1, _LEAST_SHARE_BYTES), max(self.segment, self.file))

    def buckets(self, stored: int) -> int:
        """Many to a segment, even if so many stored bytes decode to ten times as many."""
        return min(max(40 * stored // self.segment, _LEAST_BUCKETS), _MOST_BUCKETS)
