"""Bring the journal's plan up to date with the files that are there, and with what reading them shows."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._formats.hive import folders_of, split_name
from gdspipe._formats.reading import Findings
from gdspipe._journal import Change, Journal, Update
from gdspipe._messages import counted, listed
from gdspipe._model import JSON, Piece, Shard, Source, SourceFile
from gdspipe._pipeline.builder import JoinTables
from gdspipe._pipeline.program import Program
from gdspipe._pipeline.storage import Fit
from gdspipe._placement import Routes
from gdspipe._plan import regrouping
from gdspipe._plan.binding import Binding, bind
from gdspipe._plan.catalog import Catalog
from gdspipe._plan.cutting import SHUFFLE_LANES, Cut, Numbering, cut, default_shard_size
from gdspipe._plan.evolution import changed_columns
from gdspipe._plan.fitted_files import FittedFile
from gdspipe._plan.matching import Match, Snapshot, match_files
from gdspipe._plan.options import Options
from gdspipe._plan.schema import Frozen, SourceSchema
from gdspipe._text.shapes import Shapes


@dataclass(frozen=True)
class Plan:
    """How to read each file. The shards are the journal's, once `update` has been recorded."""

    catalog: Catalog
    routes: Mapping[int, Routes]
    source: SourceSchema
    tables: JoinTables
    binding: Binding
    update: Update
    notices: Sequence[str]  # about how it differs from the plan before
    first_rows: Mapping[Piece, int] = field(default_factory=dict)  # see `Source.first_row`
    fitted_files: Mapping[int, FittedFile] | None = None  # by id; None unless a fit with folds was made before

    def source_of(self, piece: Piece) -> Source:
        file, first_row = self.catalog.files[piece.file], self.first_rows.get(piece, 0)
        source = Source(piece, file, self.catalog.contents[piece.file], folders_of(file), first_row)
        if self.fitted_files is None:
            return source
        if not (fitted := self.fitted_files.get(piece.file)):
            return source._replace(fitted_rows=0)
        rows = None if file.in_table else fitted.rows  # A table's file never grows, and deleted rows were not counted.
        return source._replace(file=file._replace(first_name=fitted.name), fitted_rows=rows)

    def path_of(self, shard: Shard) -> str:
        return self.catalog.files[shard.pieces[0].file].path

    def guesses(self) -> list[str]:
        """Notices of how the sources, and the tables to join, were understood."""
        program, names = self.binding.program, self.binding.reading.schema.names
        return [*self.catalog.notices(self.source, names), *(program.notices if program else ())]


class Planner:
    """Compares a snapshot with a journal, and makes plans from that. It changes neither."""

    def __init__(
        self, options: Options, snapshot: Snapshot, journal: Journal, damaged: Mapping[int, str], fit: Fit | None
    ) -> None:
        """`damaged` has the shards whose parts were removed or changed, and `fit` is that of the output folder."""
        self._options, self._snapshot, self._journal = options, snapshot, journal
        self._is_exchanged = options.looks_across or options.lays_out
        self._damaged = {shard: part for shard, part in damaged.items() if shard in journal.commits}
        match = self._match = match_files(journal, snapshot, options)
        self.files, self.routes = match.files, dict(zip(match.ids, snapshot.routes, strict=True))
        self._stale = match.changed.keys() | (match.absent & journal.unfinished_files) | match.left
        self._kept = match.absent - self._stale  # These files are gone, but their rows stay.
        self.frozen: pa.Schema | None = journal.finished_schema or (journal.schema if self._kept else None)
        if options.new_columns == "add" and not journal.frozen:  # Only a finished output can have columns added.
            self._options = replace(options, new_columns="fail")
        self.fit = fit if self.frozen is not None else None
        self._remembered = {} if self.frozen is None and (match.changed or match.absent) else journal.shapes
        if self.frozen is not None and options.new_columns != "add" and JSON in self._remembered:
            self._remembered = self._remembered | {JSON: _known_keys(self._remembered[JSON], self.frozen)}
        self._again = [*journal.pending, *self._with_stale(journal.live), *(journal.shards[id] for id in self._damaged)]

    def _with_stale(self, shards: Iterable[Shard]) -> list[Shard]:
        """The shards that hold a changed file, or a part of a missing file that was not read to its end."""
        return [shard for shard in shards if self._stale and any(piece.file in self._stale for piece in shard.pieces)]

    @property
    def replacement_is_stale(self) -> bool:
        """Whether a file has changed again while its rows were being replaced. That must be undone first.

        A replacement of exchanged rows starts from the beginning in any case, so it is always planned anew.
        """
        replacing = [self._journal.shards[id] for id in self._journal.replacing]
        return bool(replacing if self._is_exchanged else self._with_stale(replacing))

    def files_to_inspect(self) -> list[int]:
        """The files that may have to be read. Raises if rows that must be read again cannot be."""
        match = self._match
        _refuse_losses(self._journal, match, self._damaged, self._snapshot.hosts)
        needed = {*_files_of(self._again), *match.new, *match.changed.values()}
        needed |= {*_files_of(map(self._journal.shards.__getitem__, self._tentative(self._journal)))}
        needed |= {*_files_of(self._outdated(grows=bool(match.new)))}
        return [id for id in match.files if self.frozen is None or id in needed]

    def _tentative(self, journal: Journal) -> list[int]:
        """The committed shards that an unfinished run may have given new columns, whose types can still change."""
        if not journal.frozen or journal.schema == self.frozen:
            return []
        held = (journal.shards[id] for id in sorted(journal.held & journal.commits.keys()))
        return [shard.id for shard in held if self._kept.isdisjoint(piece.file for piece in shard.pieces)]

    def _outdated(self, *, grows: bool) -> list[Shard]:
        """The committed shards whose rows were exchanged with those of a shard that is to be read again."""
        again = {shard.id for shard in self._again}
        return regrouping.outdated(self._journal, self._options, again, grows=grows) if self._is_exchanged else []

    def first_plan(self, catalog: Catalog, tables: JoinTables) -> Plan:
        journal, match, options = self._journal, self._match, self._options
        source, binding = self._bind(journal, catalog, tables)
        new = [id for id in match.new if id not in catalog.sidecars and not binding.skips(catalog, id)]
        regrouping.require_present(journal, outdated := self._outdated(grows=bool(new)), match)
        unchanged = (journal.unfinished_files | {*_files_of(outdated)}) & match.files.keys()
        to_read = [*new, *match.changed.values(), *unchanged]
        if not options.quarantine:
            catalog.require_readable(to_read)
        self._shard_size = self._choose_shard_size(catalog, to_read, len(binding.reading.schema))
        stored_again = set(_files_of(shard for shard in self._again if shard.id in journal.commits))
        _refuse_resplitting(binding.program, journal, match, stored_again, grows=bool(new))

        # An unfinished run of format 1 took its statistics from a first subset that a split by row no longer gives.
        refit = bool(self.frozen is None and journal.version == 1 and journal.learned and binding.reading.row_keys)
        refit = refit or bool(
            self.frozen is None and journal.commits and changed_columns(journal, self._snapshot.tables)
        )
        committed = set() if refit else journal.commits.keys() - (set() if self._is_exchanged else self._damaged.keys())
        change, numbering, trims = Change(), Numbering(journal), []
        if self._is_exchanged and (new or outdated or self._stale):
            change = self._regrouped(catalog, numbering, outdated, {*to_read})
        for group in () if self._is_exchanged else _by_file(self._with_stale(journal.live)):
            shards = numbering.take_over(group, list(self._cut_again(catalog, group)))
            trims += [(group[0], shard) for shard in shards if shard.pieces[0].file in self._kept]
            change.shards += shards
            has_successor = bool(shards) or not match.left.isdisjoint(_files_of(group))
            if has_successor and self.frozen is not None and any(shard.id in committed for shard in group):
                change.retiring += [shard.id for shard in group]  # Their rows stay until the run has finished.
                change.replacing += [shard.id for shard in shards]
            else:
                change.dropped += [shard.id for shard in group]
        change.shards += [] if self._is_exchanged else numbering.append(self._cut(catalog, new))
        for old, shard in trims:
            if journal.commits[old.id].written is None or (binding.program and binding.program.has_map):
                raise GdspipeError(
                    f"{journal.files[shard.pieces[0].file].path} is gone, and its rows are mixed into one part with "
                    "those of a file that has changed.\nPut it back, or start afresh with --overwrite. "
                    "Nothing has been lost."
                )
        if options.out:
            catalog = replace(catalog, files=self._with_first_names(committed))
            change.files = self._files_to_record(catalog.files, change)
        else:
            change.files = {id: catalog.files[id] for id in _files_of(change.shards)}
        update, notices = self._update(journal, binding, change, committed, learned=None if refit else journal.learned)
        update = replace(
            update,
            forget=[*dict.fromkeys([*update.forget, *(() if self._is_exchanged else self._damaged)])],
            restart=refit or update.restart,
            trims=trims,
        )
        return Plan(catalog, self.routes, source, tables, binding, update, [*self._absence_notices(), *notices])

    def _regrouped(self, catalog: Catalog, numbering: Numbering, outdated: list[Shard], files: set[int]) -> Change:
        """Cut these files as a first run would, so that source order does not depend on when each one came."""
        shards = numbering.append(self._cut(catalog, (id for id in self._match.ids if id in files)))
        change, old = (
            Change(shards=shards, dropped=[shard.id for shard in self._journal.pending]),
            [s.id for s in outdated],
        )
        if old and self.frozen is not None:
            return replace(change, retiring=old, replacing=[shard.id for shard in shards])
        return replace(change, dropped=change.dropped + old)

    def next_plan(self, plan: Plan, journal: Journal, catalog: Catalog, findings: Findings) -> Plan:
        """`journal` and `catalog` are as they now stand, after a pass has shown that a sample misled."""
        if not self._options.quarantine:
            catalog.require_readable(findings.files)
        source, binding = self._bind(journal, catalog, plan.tables)
        change, numbering = Change(files=dict(findings.files)), Numbering(journal)
        for group in _by_file([s for s in journal.live if any(piece.file in findings.files for piece in s.pieces)]):
            shards = numbering.take_over(group, list(self._cut(catalog, _files_of(group))))
            change.dropped += [shard.id for shard in group]
            change.shards += shards
            change.replacing += [shard.id for shard in shards if group[0].id in journal.replacing]
        update, notices = self._update(journal, binding, change, journal.commits, learned=journal.learned)
        return Plan(catalog, self.routes, source, plan.tables, binding, update, notices)

    def _bind(self, journal: Journal, catalog: Catalog, tables: JoinTables) -> tuple[SourceSchema, Binding]:
        remembered, pipeline, types = self._remembered, self._options.pipeline, None
        if self.frozen is not None:
            types = Frozen(self.frozen, journal.untyped, keep=True)
        elif pipeline and pipeline.fit:
            remembered = remembered or dict(pipeline.fit.source.evidence)
            types = Frozen(pipeline.fit.inputs, pipeline.fit.source.untyped, keep=False)
        elif self._options.stored_types is not None:
            types = Frozen(self._options.stored_types, frozenset(), keep=False)
        source = catalog.schema(remembered, types)
        return source, bind(self._options, catalog, source, tables, self.frozen, self.fit)

    def _update(
        self, journal: Journal, binding: Binding, change: Change, committed: Collection[int], *, learned: bool | None
    ) -> tuple[Update, list[str]]:
        """Until a run has succeeded, a change of the types or of the rows to fit on restarts all the work."""
        if self.frozen is not None:
            new, adds = binding.new_columns, self._options.new_columns == "add"
            schema = pa.schema([*self.frozen, *(binding.reading.schema.field(name) for name in new if adds)])
            news = "added, and null in older rows" if adds else "left out"
            notices = [f"These columns are new, and are {news}: {listed(new, 20)}."] * bool(new)
            return Update(
                [] if schema == journal.schema else self._tentative(journal), False, change, (), schema
            ), notices
        schema, old = binding.reading.schema, journal.schema
        other_types = old is not None and not old.equals(schema)
        other_rows = learned and (change.shards or change.dropped)
        if not ((other_types or other_rows) and (committed or learned is not None)):
            return Update((), False, change, (), schema), []
        wider = listed(f"{column.name} to {column.type}" for column in schema if column not in list(old or ()))
        notice = f"The schema changed ({wider or 'its order'}), so reading starts again. --type avoids that."
        return Update((), True, replace(change, replacing=[]), (), schema), [notice] * other_types

    def _with_first_names(self, committed: Iterable[int]) -> dict[int, SourceFile]:
        """A file gets its name for a split by row before its first rows are stored, and keeps that name."""
        begun = set(_files_of(map(self._journal.shards.__getitem__, committed)))
        return {
            id: file if file.first_name or id in begun else file._replace(first_name=split_name(file.path, file.name))
            for id, file in self.files.items()
        }

    def _files_to_record(self, files: Mapping[int, SourceFile], change: Change) -> dict[int, SourceFile]:
        """The files that are new or have changed. Copies are recorded too, so that they are not compared again."""
        known, planned = self._journal.files, set(_files_of(change.shards))
        found = {id: file for id, file in files.items() if known.get(id, None if id in planned else file) != file}
        recorded = set(known.values()) if self._snapshot.copies else set()
        copies = (file for file in self._snapshot.copies if file not in recorded)
        return (
            self._match.carried
            | found
            | dict(enumerate(copies, max(self._journal.next_file, max(files, default=0) + 1)))
        )

    def _cut_again(self, catalog: Catalog, group: list[Shard]) -> Iterator[Cut]:
        """The files of these shards as they are now. Deleted ones whose rows stay get shards of their own."""
        match = self._match
        for kept, run in itertools.groupby(_files_of(group), self._kept.__contains__):
            ids = list(run)
            if kept:
                yield tuple(map(Piece, ids)), sum(self._journal.files[id].size for id in ids)
            else:
                yield from self._cut(catalog, (match.changed.get(id, id) for id in ids if id not in match.absent))

    def _cut(self, catalog: Catalog, ids: Iterable[int]) -> Iterator[Cut]:
        files = ((id, catalog.files[id].size, catalog.contents[id], self.routes[id]) for id in ids)
        return cut(files, self._shard_size)

    def _choose_shard_size(self, catalog: Catalog, ids: Iterable[int], columns: int) -> int:
        pipeline, snapshot = self._options.pipeline, self._snapshot
        is_shuffled = pipeline and pipeline.definition.shuffle and not self._is_exchanged
        lanes, gpus = (SHUFFLE_LANES, 0) if is_shuffled else (snapshot.lanes, snapshot.gpus)
        files, is_profile = [(catalog.files[id].size, catalog.contents[id]) for id in ids], self._options.is_profile
        return self._options.shard_size or default_shard_size(files, lanes, gpus, columns, is_profile=is_profile)

    def _absence_notices(self) -> Iterator[str]:
        files, match = self._journal.files, self._match
        away = self._kept & match.away
        for ids, news in (
            (away, "on a host that is not in the cluster, and the rows stay"),
            (self._kept - away, "deleted or no longer in SOURCE, and the rows stay"),
            (match.left, "no longer in the table, and the rows go"),
            (
                match.absent - self._kept - match.left,
                "deleted or no longer in SOURCE before being read whole, and left out",
            ),
            (match.changed.keys() - match.unproved, "changed, and the rows are replaced"),
            (match.unproved, "moved or touched, and read again, since that alone can show that nothing changed"),
        ):
            if ids:
                yield f"{counted(len(ids), 'file')} {news}: {listed((files[id].path for id in sorted(ids)), 3)}."


def _known_keys(keys: Shapes, frozen: pa.Schema) -> Shapes:
    """A JSON key that an earlier run left out is no column of the next run's files."""
    known = {name.lower() for name in frozen.names}
    return {key: shape for key, shape in keys.items() if key.lower() in known}


def _files_of(shards: Iterable[Shard]) -> list[int]:
    return list(dict.fromkeys(piece.file for shard in shards for piece in shard.pieces))


def _by_file(shards: list[Shard]) -> Iterator[list[Shard]]:
    """Group the shards: each group is one pack, or all the shards of one file."""
    for _, group in itertools.groupby(shards, lambda shard: shard.pieces[0].file):
        yield list(group)


def _refuse_resplitting(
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


def _refuse_losses(journal: Journal, match: Match, damaged: Mapping[int, str], present: Collection[str]) -> None:
    """Rows must not go missing with a part, a file or a host. `present` are the hosts in the cluster."""
    gone = match.absent - match.left
    lost = [(part, p.file) for id, part in damaged.items() for p in journal.shards[id].pieces if p.file in gone]
    if lost:
        sources = dict.fromkeys(journal.files[id].path for _, id in lost)
        raise GdspipeError(
            f"{lost[0][0]} was lost, removed or changed, and such parts cannot be written again without sources that "
            f"are gone or out of reach: {listed(sources, 20)}.\n"
            "Restore the parts or the sources (--workers waits for a host), or start afresh with --overwrite."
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
