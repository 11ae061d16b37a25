"""Whether a command may go on with what its output folder holds. Each refusal leaves the folder as it is."""

from collections import Counter
from collections.abc import Sequence

from gdspipe._datasets.iceberg import METADATA_FILE
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._job.keywords import flag
from gdspipe._job.pipelines import files_read, format_1_fingerprint
from gdspipe._journal import Journal
from gdspipe._messages import counted, listed
from gdspipe._model import JsonObject, Table
from gdspipe._output.folder import Folder
from gdspipe._plan.options import Options
from gdspipe._types import parse_type

_WAYS_OUT = "Repeat the earlier options, start afresh with --overwrite, or choose another --out."


def choose_journal(folder: Folder, options: Options) -> bool:
    """Whether to start afresh. A command that fits only an unfinished overwrite goes on with that."""
    try:
        afresh = starts_afresh(folder.journal, options)
    except UsageError:
        unfinished = folder.unfinished_overwrite()
        if unfinished.options is None or _why_not(unfinished, options):
            raise
        folder.continue_overwrite()
        afresh = False
    for path in files_read(options.pipeline, fit=afresh) if options.pipeline else ():
        if folder.removes(path):
            raise UsageError(f"The pipeline needs {path}, which this run would delete.\nChoose another --out.")
    return afresh


def continue_rebuilding(folder: Folder, tables: Sequence[Table], options: Options) -> bool:
    """Go on with the work of a run that began to build a table's output again, if there was one."""
    unfinished = folder.unfinished_overwrite()
    if (
        unfinished.options is None
        or _why_not(unfinished, options)
        or unfinished.tables.keys() != {t.root for t in tables}
    ):
        return False
    folder.continue_overwrite()
    return True


def starts_afresh(journal: Journal, options: Options) -> bool:
    """Whether to ignore what the folder holds. Refuses a command that would mix two datasets in it."""
    if options.overwrite or not (journal.commits or journal.frozen):
        return True
    if reason := _why_not(journal, options):
        raise UsageError(f"{options.out} was written {reason}")
    return False


def _why_not(journal: Journal, options: Options) -> str | None:
    before, now = _as_now(journal, options), options.deciding_rows
    if changed := [name for name in before | now if before.get(name) != now.get(name)]:
        name = changed[0]
        if name == "map_settings":
            return f"when a value that its ops.Map reads was different, and this would mix two results.\n{_WAYS_OUT}"
        if name == "parts_dir":
            return f"{'with' if name in before else 'without'} --parts-dir, and one output cannot be both.\n{_WAYS_OUT}"
        detail = "" if name == "pipeline" else f" (then {before.get(name, 'unset')!r}, now {now.get(name, 'unset')!r})"
        return f"with another {flag(name)}{detail}, and this would change its rows.\n{_WAYS_OUT}"
    before_roots, roots = (
        {METADATA_FILE.sub("", each) for each in some} for some in (journal.sources, options.sources)
    )
    if before_roots != roots and not options.new_source:
        return (
            f"from {listed(journal.sources, 3)}, and this is another SOURCE.\nSay --new-source more to add its rows, "
            "--new-source moved if it is the same data, or --overwrite."
        )
    return None


def _as_now(journal: Journal, options: Options) -> JsonObject:
    """The journal's options, but for differences that change no stored row."""
    before, now = dict(journal.options or {}), options.deciding_rows
    if journal.version == 1 and options.pipeline and format_1_fingerprint(options.pipeline) == before.get("pipeline"):
        before |= options.pipeline.fingerprints()
    stored = {field.name: field.type for field in journal.schema or ()}

    def retyping(types: list[list[str]]) -> list[list[str]]:
        return [pair for pair in types if pair in before.get("types", ()) or stored.get(pair[0]) != parse_type(pair[1])]

    # Declaring the type that a column already has changes nothing.
    if "types" in now and retyping(now["types"]) == before.get("types", []):
        before["types"] = now["types"]
    return before


def require_sound_replacements(journal: Journal, options: Options) -> None:
    """Good rows are not given up for a file that has become empty, cut short or damaged."""
    old_shards, new_shards = ([journal.shards[id] for id in ids] for ids in (journal.retiring, journal.replacing))
    good, rejected = journal.good_rows(old_shards), Counter[int]()
    good_now = journal.good_rows(new_shards)
    for shard in (shard for shard in (*old_shards, *new_shards) if shard.id in journal.commits):
        for piece, count in zip(shard.pieces, journal.commits[shard.id].rejected, strict=True):
            rejected[piece.file] += count
    replacements = good_now.keys() - good.keys()
    successors = {(journal.files[id].path, copy.host): id for id in replacements for copy in journal.files[id].copies}
    for id, rows in good.items():
        old = journal.files[id]
        new = next((successors[key] for copy in old.copies if (key := (old.path, copy.host)) in successors), None)
        if (
            id in good_now
            or new is None
            or good_now[new] >= rows
            or (journal.files[new].table_id and not rejected[new])
        ):
            continue
        before, now = old.fingerprint, journal.files[new].fingerprint
        if not good_now[new]:
            cause, way_out = journal.files[new].fault or "it has no good row now", "Mend or delete it"
        elif before and now and before.closed and not now.closed and now.length:
            cause, way_out = "it is shorter now, and stops in the middle of a line", "Mend it, or end its last line"
        elif rejected[new] > rejected[id] and options.max_rejects is None:
            cause = "it has fewer good rows now, and more bad ones"
            way_out = "Mend it, or allow that with --max-rejects"
        else:
            continue
        journal.mark("undo")
        raise GdspipeError(
            f"{old.path} has changed, and {cause}. The {counted(rows, 'row')} that it gave before stay in the output.\n"
            f"{way_out}. Only --overwrite gives those rows up."
        )
