"""What the hosts' caches hold before a run, and what the run has downloaded."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gdspipe._errors import GdspipeError
from gdspipe._model import Cache, SourceFile
from gdspipe._plan.holders import Holders
from gdspipe._plan.options import Options
from gdspipe._runtime.workers import Call, Item, Workers, call_all, on_host
from gdspipe._store import cache, store


def find_holders(workers: Workers, where: Cache, files: Sequence[SourceFile]) -> Holders:
    pieces: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    if where.folder and len(workers.hosts) > 1 and (urls := [file.path for file in files if store.is_url(file.path)]):
        work: list[tuple[Item, Call]] = [(on_host(h, urls), (cache.pieces_held, (urls,))) for h in workers.hosts]
        for host, found in zip(workers.hosts, call_all(workers, "gdspipe-list", work), strict=True):
            for url, held in found.items():
                pieces[url] += [(host, start, stop) for start, stop in held]
    return Holders(pieces)


def end_downloads(workers: Workers, options: Options) -> int:
    """Have the workers delete their temporary caches. Returns the bytes that those which are left have downloaded."""
    if not any(map(store.is_url, (*options.sources, *options.history))):
        return 0
    return sum(
        workers.call_each("gdspipe-end", dict.fromkeys(workers.members, (cache.end_run, (options.cache,)))).values()
    )


@contextlib.contextmanager
def downloading(workers: Workers, options: Options) -> Iterator[None]:
    """Ctrl-C waits for no worker. What it leaves on other hosts is deleted by a later run."""
    try:
        yield
    except Exception:
        with contextlib.suppress(GdspipeError):
            end_downloads(workers, options)
        raise
    end_downloads(workers, options)
