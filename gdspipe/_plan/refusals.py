"""Plans that would lose stored rows, or move them to another subset."""

from collections.abc import Collection, Mapping

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._journal import Journal
from gdspipe._messages import listed
from gdspipe._pipeline.program import Program
from gdspipe._plan.matching import Match


def refuse_resplitting(
    program: Program | None, journal: Journal, match: Match, again: set[int], *, grows: bool
) -> None:
    """Format 1 split rows by their place in a shard, and told 5.0 from 5. No stored row may change its subset."""
    if not (program and program.split):
        return
    old_fit = (program.fit and program.fit.version == 1) or (journal.first_version == 1 and journal.commits)
    if program.split.float_keys and old_fit and (grows or again or journal.pending):
        raise UsageError(
            f"The split by {listed(program.split.float_keys)} was made by an earlier gdspipe, which hashed floats "
            "in another way, so equal keys would land in different subsets.\nFit again, with --overwrite."
        )
    files = (journal.files[id] for id in sorted(again) if id not in match.absent)
    if program.split.by_row and (old := next((file for file in files if not file.first_name), None)):
        raise UsageError(
            f"{old.path} must be read again, but an earlier gdspipe split its rows by their place in a shard, so "
            "some would move to another subset.\nSplit all the rows anew with --overwrite."
        )


def refuse_losses(journal: Journal, match: Match, damaged: Mapping[int, str], present: Collection[str]) -> None:
    """Rows must not go missing with a part, a file or a host. `present` are the hosts in the cluster."""
    for shard, part in damaged.items():
        for piece in journal.shards[shard].pieces:
            if piece.file in match.absent:
                raise GdspipeError(
                    f"{part} was removed or changed, and its source {journal.files[piece.file].path} is gone.\n"
                    "Restore either, or start afresh with --overwrite."
                )
    away = [journal.files[id] for id in sorted(match.away & journal.unfinished_files)]
    if away:
        hosts = sorted({copy.host for file in away for copy in file.copies})
        raise GdspipeError(
            f"{listed(hosts)} is not in the cluster, and holds unfinished files: {listed(f.path for f in away)}.\n"
            "Bring it back (--workers waits for it) and repeat the command, or start afresh with --overwrite."
        )
    missing = {copy.host for file in journal.files.values() for copy in file.copies} - set(present)
    same_name = sorted(host for host in missing if host.rpartition("#")[0] in present)
    if same_name and (match.new or match.changed):
        raise GdspipeError(
            f"Several hosts are named {same_name[0].rpartition('#')[0]} and one is not in the cluster, so the "
            "others cannot be told apart.\nBring it back, or name the hosts apart and use --overwrite."
        )
