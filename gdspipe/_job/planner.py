"""Bring the journal's plan up to date with the files that are there, and with what reading them shows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from gdspipe import _pipeline
from gdspipe._errors import GdspipeError, UsageError
from gdspipe._job import survey as surveying
from gdspipe._job.binding import Binding, bind
from gdspipe._job.identity import identify
from gdspipe._job.options import Options
from gdspipe._job.survey import Survey
from gdspipe._model import Piece, Shard, SourceFile
from gdspipe._output.folder import Folder
from gdspipe._output.journal import Change, Journal
from gdspipe._output.places import Places
from gdspipe._output.resume import Match, match_files
from gdspipe._output.trim import trimmed
from gdspipe._pipeline import Fit
from gdspipe._runtime.session import Session
from gdspipe._sources.catalog import Catalog
from gdspipe._sources.cutting import Cut, cut
from gdspipe._sources.partitions import split_name
from gdspipe._sources.schema import Frozen
from gdspipe._text.shapes import Shapes
from gdspipe._words import counted, listed


class Planner:
    """Nothing is recorded until `record`, so a mistake found in planning leaves the folder as it was."""

    def __init__(
        self,
        session: Session,
        options: Options,
        survey: Survey,
        journal: Journal,
        fit: Fit | None,
        notice: Callable[[str], None],
    ) -> None:
        """`fit` is the one that the journal's folder holds."""
        self._options, self._survey, self._notice, self.journal = options, survey, notice, journal
        identify(session, survey, journal if options.out else None, notice)
        self._match = self._matched()
        if journal.replacing and self._touched(journal.shards[id] for id in journal.replacing):
            journal.mark("undo")  # an unfinished replacement has been overtaken, so start it again
            self._match = self._matched()
        match = self._match
        self._kept = {p.file for s in journal.live for p in s.pieces if p.file in match.absent} - self._unfinished()
        self._frozen: pa.Schema | None = journal.schema if journal.frozen or self._kept else None
        self._fit = fit if self._frozen is not None else None
        self._remembered: Mapping[str, Shapes] = journal.shapes
        if self._frozen is None and (match.changed or match.absent):
            self._remembered = {}
        self.routes = dict(zip(match.ids, survey.routes, strict=True))
        inspect = functools.partial(surveying.inspect, session, routes=self.routes, options=options.read)
        self.catalog = Catalog(match.files, options.read, inspect)

    def _matched(self) -> Match:
        survey, options = self._survey, self._options
        return match_files(
            self.journal, survey.files, survey.starts, survey.hosts, options.same_path, options.new_source
        )

    def _unfinished(self) -> set[int]:
        return {piece.file for shard in self.journal.pending for piece in shard.pieces}

    def _touched(self, shards: Iterable[Shard]) -> list[Shard]:
        """Those that hold a changed file, or a part of a missing one that was not read to its end."""
        stale = self._match.changed.keys() | (self._match.absent & self._unfinished())
        return [shard for shard in shards if any(piece.file in stale for piece in shard.pieces)]

    def study(self, damaged: Mapping[int, str]) -> None:
        """Inspect what may have to be read, and bind the options to it."""
        journal, match = self.journal, self._match
        self._refuse_losses(damaged)
        again = [*journal.pending, *self._touched(journal.live), *(journal.shards[id] for id in damaged)]
        needed = {piece.file for shard in again for piece in shard.pieces} | {*match.new, *match.changed.values()}
        catalog, known = self.catalog, self._frozen.names if self._frozen is not None else ()
        catalog.study((id for id in match.files if self._frozen is None or id in needed), known)
        self._bind()
        self._new = [id for id in match.new if id not in catalog.sidecars and not self.binding.skips(catalog, id)]
        if not self._options.quarantine:
            catalog.require_readable([*self._new, *match.changed.values(), *(self._unfinished() & match.files.keys())])
        self._refuse_resplitting([shard for shard in again if shard.id in journal.commits])

    def _refuse_resplitting(self, again: list[Shard]) -> None:
        """Format 1 split rows by their place in a shard, and told 5.0 from 5. No stored row may change its subset."""
        program, journal = self.binding.program, self.journal
        if not (program and program.split):
            return
        old_fit = (program.fit and program.fit.version == 1) or (journal.first_version == 1 and journal.commits)
        if program.split.float_keys and old_fit and (self._new or again or journal.pending):
            raise UsageError(
                f"The split by {listed(program.split.float_keys)} was made by an earlier gdspipe, which hashed floats "
                "in another way, so equal keys would land in different subsets.\nFit again, with --overwrite."
            )
        files = (journal.files[id] for id in _files_of(again) if id not in self._match.absent)
        if program.split.by_row and (old := next((file for file in files if not file.first_name), None)):
            raise UsageError(
                f"{old.path} must be read again, but an earlier gdspipe split its rows by their place in a shard, so "
                "some would move to another subset.\nSplit all the rows anew with --overwrite."
            )

    def _refuse_losses(self, damaged: Mapping[int, str]) -> None:
        journal, absent = self.journal, self._match.absent
        for shard, part in damaged.items():
            for piece in journal.shards[shard].pieces:
                if piece.file in absent:
                    raise GdspipeError(
                        f"{part} was removed or changed, and its source {journal.files[piece.file].path} is gone.\n"
                        "Restore either, or start afresh with --overwrite."
                    )
        away = [journal.files[id] for id in sorted(self._match.away & self._unfinished())]
        if away:
            hosts = sorted({copy.host for file in away for copy in file.copies})
            raise GdspipeError(
                f"{listed(hosts)} is not in the cluster, and holds unfinished files: {listed(f.path for f in away)}.\n"
                "Bring it back (--workers waits for it) and repeat the command, or start afresh with --overwrite."
            )
        missing = {copy.host for file in journal.files.values() for copy in file.copies} - self._survey.hosts.keys()
        namesakes = sorted(host for host in missing if host.rpartition("#")[0] in self._survey.hosts)
        if namesakes and (self._match.new or self._match.changed):
            raise GdspipeError(
                f"Several hosts are named {namesakes[0].rpartition('#')[0]} and one is not in the cluster, so the "
                "others cannot be told apart.\nBring it back, or name the hosts apart and use --overwrite."
            )

    def _bind(self) -> None:
        remembered, frozen, pipeline = self._remembered, None, self._options.pipeline
        if self._frozen is not None:
            frozen = Frozen(self._frozen, self.journal.untyped, keep=True)
        elif fit := pipeline and _pipeline.fit_of(pipeline):
            remembered = remembered or fit.source.evidence
            frozen = Frozen(fit.inputs, fit.source.untyped, keep=False)
        self.source = self.catalog.schema(remembered, frozen)
        self.binding: Binding = bind(self._options, self.catalog, self.source, self._frozen, self._fit)

    def record(self, folder: Folder | None, damaged: Iterable[int] = ()) -> None:
        journal, match = self.journal, self._match
        first = journal.options is None
        if first:
            journal.begin(self._options.deciding_rows, self._options.sources)
        for shard in damaged:
            journal.forget(shard)
        self._tell_absences()
        change, places = Change(), Places(journal)
        if self._frozen is None and self._fitted_on_other_rows():
            journal.mark("restart")
        for group in _by_file(self._touched(journal.live)):
            self._replace(group, change, places, folder)
        change.shards += places.append(self._cut(self._new))
        planned = {piece.file for shard in change.shards for piece in shard.pieces}
        begun = {piece.file for id in journal.commits for piece in journal.shards[id].pieces}
        for id, file in match.files.items() if folder else ():
            if not (file.first_name or id in begun):
                match.files[id] = file._replace(first_name=split_name(file.path, file.name))
        change.files = match.carried | {
            id: file
            for id, file in match.files.items()
            if journal.files.get(id, None if id in planned else file) != file
        }
        recorded = set(journal.files.values()) if self._survey.copies else set()
        copies = (file for file in self._survey.copies if file not in recorded)  # so that they are not compared again
        change.files |= enumerate(copies, max(journal.next_file, *(id + 1 for id in match.files)))
        self._apply(change, folder)
        if not first:  # only now, or a crash would leave a moved SOURCE accepted and its files unpaired
            journal.begin(self._options.deciding_rows, self._options.sources)

    def _fitted_on_other_rows(self) -> bool:
        """An unfinished run of format 1 took its statistics from a first subset that a split by row no longer gives."""
        program, journal = self.binding.program, self.journal
        return bool(journal.version == 1 and journal.learned and program and program.split and program.split.by_row)

    def revise(
        self, amended: Mapping[int, SourceFile], widened: Iterable[Mapping[str, Shapes]], folder: Folder | None
    ) -> None:
        """Plan again after reading has shown that a sample misled."""
        for found in widened:
            self.catalog.learn(found)
        self.catalog.files.update(amended)
        self.catalog.inspect(amended)
        if not self._options.quarantine:
            self.catalog.require_readable(amended)
        self._bind()
        change, places = Change(files=dict(amended)), Places(self.journal)
        for group in _by_file([s for s in self.journal.live if any(piece.file in amended for piece in s.pieces)]):
            shards = places.take_over(group, list(self._cut(_files_of(group))))
            change.dropped += [shard.id for shard in group]
            change.shards += shards
            change.replacing += [shard.id for shard in shards if group[0].id in self.journal.replacing]
        self._apply(change, folder)

    def _apply(self, change: Change, folder: Folder | None) -> None:
        journal, schema = self.journal, self.binding.reading.schema
        other_types = journal.schema is not None and not journal.schema.equals(schema)
        other_data = journal.learned and bool(change.shards or change.dropped or change.retiring)
        if self._frozen is None and (other_types or other_data) and (journal.commits or journal.learned is not None):
            if other_types and journal.schema is not None:
                old = {field.name: field.type for field in journal.schema}
                wider = [f"{f.name} to {f.type}" for f in schema if old.get(f.name) != f.type]
                self._notice(
                    f"The schema changed ({listed(wider) or 'its order'}), so reading starts again. --type avoids that."
                )
            change = replace(change, dropped=change.dropped + change.retiring, retiring=[], replacing=[])
            journal.mark("restart")
        journal.change(replace(change, hold=bool(folder and folder.shows_complete_output)))
        journal.fix_schema(schema if self._frozen is None else self._frozen, self.source.shapes, self.source.untyped)
        if folder:
            folder.reconcile()

    def _replace(self, group: list[Shard], change: Change, places: Places, folder: Folder | None) -> None:
        """Rows that were committed stay until their replacements are, and for good if their file is gone."""
        match, cuts = self._match, list[Cut]()
        for orphans, run in itertools.groupby(_files_of(group), self._kept.__contains__):
            ids = list(run)
            if orphans:
                cuts.append((tuple(map(Piece, ids)), sum(self.journal.files[id].size for id in ids)))
            else:
                cuts += self._cut(match.changed.get(id, id) for id in ids if id not in match.absent)
        shards = places.take_over(group, cuts)
        for shard in shards:
            if folder and shard.pieces[0].file in self._kept:
                in_order = not (self.binding.program and self.binding.program.has_map)
                change.commits.append(trimmed(folder, group[0], shard, self._options.compression, in_order=in_order))
        change.shards += shards
        if shards and any(shard.id in self.journal.commits for shard in group) and (self._frozen is not None):
            change.retiring += [shard.id for shard in group]
            change.replacing += [shard.id for shard in shards]
        else:
            change.dropped += [shard.id for shard in group]

    def _cut(self, ids: Iterable[int]) -> Iterator[Cut]:
        catalog = self.catalog
        files = ((id, catalog.files[id].size, catalog.contents[id], self.routes[id]) for id in ids)
        return cut(files, self._options.shard_size)

    def _tell_absences(self) -> None:
        files, match = self.journal.files, self._match
        away = self._kept & match.away
        for ids, news in (
            (away, "on a host that is not in the cluster, and the rows stay"),
            (self._kept - away, "deleted or no longer in SOURCE, and the rows stay"),
            (match.absent - self._kept, "deleted or no longer in SOURCE before being read whole, and left out"),
            (match.changed.keys() - match.unproved, "changed, and the rows are replaced"),
            (match.unproved, "moved or touched, and read again, since that alone can show that nothing changed"),
        ):
            if ids:
                self._notice(
                    f"{counted(len(ids), 'file')} {news}: {listed((files[id].path for id in sorted(ids)), 3)}."
                )

    def guesses(self) -> list[str]:
        """Notices of how the sources, and the tables to join, were understood."""
        program = self.binding.program
        return [
            *self.catalog.notices(self.source, self.binding.reading.schema.names),
            *(program.doubts if program else ()),
        ]

    def check_tiling(self) -> None:
        """Before `_SUCCESS`: every shard is committed, and each file's pieces meet end to end."""
        reached: dict[int, int | None] = {}
        for shard in self.journal.live:
            for piece in shard.pieces:
                if shard.id not in self.journal.commits or reached.get(piece.file, 0) != piece.start:
                    raise AssertionError(f"the shards of {self.journal.files[piece.file].path} do not tile it")
                reached[piece.file] = piece.stop
        if any(stop is not None for stop in reached.values()):
            raise AssertionError("a file's last shard is missing")


def _files_of(shards: Iterable[Shard]) -> list[int]:
    return list(dict.fromkeys(piece.file for shard in shards for piece in shard.pieces))


def _by_file(shards: list[Shard]) -> Iterator[list[Shard]]:
    """A pack by itself, or all the shards of one file."""
    for _, group in itertools.groupby(shards, lambda shard: shard.pieces[0].file):
        yield list(group)
