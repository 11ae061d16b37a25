"""Which shards to read again when parts hold the rows of many, because those were exchanged."""

from collections.abc import Collection, Sequence

from gdspipe._errors import GdspipeError
from gdspipe._journal import Journal
from gdspipe._messages import listed
from gdspipe._model import Shard
from gdspipe._plan.matching import Match
from gdspipe._plan.options import Options


def outdated(journal: Journal, options: Options, stale: Collection[int], *, grows: bool) -> list[Shard]:
    """The committed shards that must go with the `stale` ones. `grows` says whether there are rows to add.

    Shards that were exchanged together share their parts. With a step across rows, those are all the shards.
    """
    committed = [shard for shard in journal.live if shard.id in journal.commits]
    if options.looks_across:
        return committed if stale or grows or options.history else []  # Nothing records what a history held.
    leaders = {journal.commits[id].leader for id in stale if id in journal.commits}
    return [shard for shard in committed if journal.commits[shard.id].leader in leaders]


def require_present(journal: Journal, shards: Sequence[Shard], match: Match) -> None:
    lost = match.absent - match.left
    gone = dict.fromkeys(journal.files[p.file].path for shard in shards for p in shard.pieces if p.file in lost)
    if gone:
        raise GdspipeError(
            f"The parts mix the rows of many files and must be built again, but these are gone: {listed(gone, 3)}.\n"
            "Put them back, or give up their rows with --overwrite. Nothing has been lost."
        )
