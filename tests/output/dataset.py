"""A source folder whose rows are numbered, and its output folder."""

import contextlib
import itertools
import json
import os
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from gdspipe._output.folder import Folder
from gdspipe._output.journal_file import JournalFile
from tests.support import read_output, write_files

_clock = itertools.count(1_700_000_000)


class Dataset:
    def __init__(self, home, ingest):
        self.source, self.out, self._ingest = home / "in", home / "out", ingest

    def put(self, name, content, *, tail=""):
        """Write row numbers, text or a table, with a modification time that no other file has."""
        if isinstance(content, range | list) and name.endswith(".parquet"):
            content = pa.table({"n": pa.array(content, pa.int64()), "s": pa.array([f"s{n}" for n in content], "str")})
        elif isinstance(content, range | list):
            content = "n,s\n" + "".join(f"{n},s{n}\n" for n in content) + tail
        path = write_files(self.source, {name: content}) / name
        os.utime(path, (now := next(_clock), now))
        return path

    def remove(self, name):
        (self.source / name).unlink()

    def run(self, source=None, **options):
        report = self._ingest(source or self.source, self.out, **options)
        assert report.rows_read == report.rows_written + report.rows_filtered + report.rows_rejected
        assert not list((self.out / "_gdspipe").rglob("*.tmp"))
        return report

    def numbers(self):
        return read_output(self.out)["n"].to_pylist()

    def visible(self):
        """What a reader finds, whether or not the run finished."""
        return [n for part in self.parts() for n in pq.read_table(part)["n"].to_pylist()]

    def column(self, part, name):
        return pq.ParquetFile(part).read([name])[name].to_pylist()

    def parts(self):
        return sorted(self.out.glob("*.parquet"))

    def rejects(self):
        files = sorted((self.out / "_gdspipe/rejects").glob("*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def last_record(self):
        return json.loads((self.out / "_gdspipe/journal.jsonl").read_text().splitlines()[-1])["record"]

    def snapshot(self):
        """Every file but those of the history, which a refused run adds to."""
        files = (path for path in self.out.rglob("*") if path.is_file() and path.parent.name != "runs")
        return {str(path.relative_to(self.out)): path.read_bytes() for path in files}

    def cut_short(self, records, *, tidy, source=None, **options):
        """Run, and stop once so many more records are in the journal. Returns whether the run finished first.

        It stops as Ctrl-C does, or without `tidy` as SIGKILL does: with nothing renamed or swept afterwards.
        """
        append, stop_short, left = JournalFile._append, Folder._clean_up_after_failure, itertools.count(records - 1, -1)

        def appending(folder, record):
            append(folder, record)
            if not next(left):
                raise KeyboardInterrupt

        def stopping(folder, **how):
            if tidy or not isinstance(sys.exception(), KeyboardInterrupt):
                stop_short(folder, **how)

        JournalFile._append, Folder._clean_up_after_failure = appending, stopping
        try:
            with contextlib.suppress(KeyboardInterrupt):
                return bool(self.run(source, **options))
            return False
        finally:
            JournalFile._append, Folder._clean_up_after_failure = append, stop_short
