"""`gdspipe.Report`, and the types of its entries. docs/reports.md gives the meaning of each key."""

from typing import TYPE_CHECKING, Literal, TypedDict

from gdspipe._messages import preformatted
from gdspipe._model import JsonObject
from gdspipe._report.terminal import as_text, print_report


class _Throughput(TypedDict):
    host: str
    bytes_read: int
    gb_per_second: float
    bytes_by_path: dict[str, int]
    gb_per_second_by_path: dict[str, float]


class DriveReport(_Throughput):
    """What was read from one drive."""

    drive: str


class WorkerReport(_Throughput):
    """What one worker did, and by which I/O path."""

    name: str
    gpu: str | None
    shards: int
    io_path: Literal["gds", "compat", "mixed", "unverified", "host"]
    bytes_decoded: int
    seconds: float
    cpu_seconds: float
    cpu_seconds_per_gb: float | None
    stage_seconds: dict[str, float]
    read_busy: float | None
    evidence: JsonObject | None


class Document(JsonObject):
    """A dict whose keys are attributes too."""

    if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt attribute.

        def __getattr__(self, name: str) -> object:
            try:
                return self[name]
            except KeyError:
                raise AttributeError(name) from None


class Report(Document):
    """What `gdspipe ingest --json` prints, as a dict whose keys are attributes too.

    Some are there only where they apply: `subsets` with a split, `unseen` with `categorify`, `unmatched` with a join,
    `snapshots` with a table, `items_dropped` with `pack`, `rows_by_host` and `bytes_moved` with `parts_dir`, and
    `bytes_exchanged` and `bytes_spilled` if this run exchanged rows.
    """

    version: int
    engine: Literal["gpu", "cpu"]
    started: str
    sources: list[str]
    snapshots: dict[str, int | None]
    files: int
    shards: int
    shards_reused: int
    rows_read: int
    rows_added: int
    rows_written: int
    rows_filtered: int
    rows_rejected: int
    subsets: dict[str, int]
    unseen: dict[str, float]
    unmatched: dict[str, float]
    items_dropped: dict[str, int]
    rows_by_host: dict[str, int]
    bytes_moved: int
    bytes_exchanged: int
    bytes_spilled: int
    seconds: float
    bytes_read: int
    bytes_downloaded: int
    bytes_decoded: int
    gb_per_second: float
    bytes_by_path: dict[str, int]
    gb_per_second_by_path: dict[str, float]
    cpu_seconds: float
    cpu_seconds_per_gb: float | None
    bottleneck: Literal["read", "decode", "transform", "write"] | None
    share_by_distance: dict[str, float]
    share_nearest: float | None
    off_fast_path: dict[str, int]
    notices: list[str]
    drives: list[DriveReport]
    workers: list[WorkerReport]

    def _repr_html_(self) -> str:
        return preformatted(as_text(print_report, self) + "".join(f"Notice: {text}\n" for text in self.notices))
