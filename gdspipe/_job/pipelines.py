"""A pipeline's files: its definition or stored fit, and the tables that it joins."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._journal import Journal
from gdspipe._messages import expand
from gdspipe._model import METADATA_DIR, ReadOptions, StrPath
from gdspipe._pipeline import checks, yaml_file
from gdspipe._pipeline.builder import JoinTable, statistic_key
from gdspipe._pipeline.operators.join import Join
from gdspipe._pipeline.spec import Function, Spec
from gdspipe._pipeline.storage import MANIFEST, CurrentTable, Fit, read_manifest, require_intact
from gdspipe._plan.options import Options
from gdspipe._store import store
from gdspipe._types import decode_schema


def load_pipeline(path: StrPath, functions: Sequence[Function], tables: str | None) -> Spec:
    path = store.folder(path) if "://" in str(path) else Path(path)
    if not store.is_folder(path):
        return Spec(yaml_file.read(path))
    for folder in (path / METADATA_DIR / "fitted", path):
        if store.exists(folder / MANIFEST):
            require_intact(folder)
            spec = Spec.stored(folder, functions)
            return replace(spec, fit=spec.fit and _with_chosen_tables(spec.fit, spec, tables, beside_definition=False))
    raise UsageError(f"{path} holds no fitted pipeline. Give the --out folder of a run that had a pipeline.")


def resumed_fit(options: Options, journal: Journal, folder: Path) -> Fit | None:
    """The fit that a resumed output holds in `folder`. A pipeline that came fitted has its tables already."""
    if not options.pipeline or journal.learned is None:
        return None
    require_intact(folder)
    fit = read_manifest(folder)[0]
    if options.pipeline.fit:
        return replace(fit, current=options.pipeline.fit.current)
    return _with_chosen_tables(fit, options.pipeline, options.tables, beside_definition=True)


def files_read(spec: Spec, *, fit: bool) -> list[Path]:
    """The tables that a run of it reads and, with `fit`, the folder of its fit."""
    if not spec.fit:
        return [path for join in spec.joins.values() if (path := _find(join, spec))]
    tables = [Path(found["path"]) for found in spec.fit.statistics.values() if "path" in found and spec.fit.current]
    return [spec.fit.folder, *tables] if fit else tables


def format_1_fingerprint(spec: Spec) -> str:
    """That took in the bytes of each table, and none of a Map's settings."""
    return spec.fingerprints(
        {} if spec.fit else {n: store.sha256(_locate(join, spec)) for n, join in spec.joins.items()}
    )["pipeline"]


def read_join_tables(spec: Spec) -> dict[int, JoinTable]:
    """By the number of the step."""
    tables = {}
    for number, join in () if spec.fit else spec.joins.items():
        with checks.located(spec.definition.place(number)):
            tables[number] = _read(_locate(join, spec), join, join.columns, None)
    return tables


def _find(join: Join, spec: Spec) -> Path | None:
    if "://" in str(join.table):
        raise UsageError("A table to join is a file on the host that starts the job, not a URL.\nDownload it first.")
    path = Path(join.table).expanduser()
    return next((each.absolute() for each in (spec.definition.folder / path, path) if store.is_file(each)), None)


def _locate(join: Join, spec: Spec) -> Path:
    if path := _find(join, spec):
        return path
    where = "" if Path(join.table).is_absolute() else ", beside the pipeline file or in the current folder"
    raise UsageError(f"There is no file {join.table} to join{where}. It is read where the job is started.")


def _read(path: Path, join: Join, columns: Sequence[str], types: pa.Schema | None) -> JoinTable:
    from gdspipe._job.in_process import read_here  # A server that only transforms never needs the readers.

    digest, on = store.sha256(path), join.table_keys
    wanted = None if "*" in columns else (*on, *join.table_time, *columns)
    options = Options((str(path),), read=ReadOptions(header=True), columns=wanted, stored_types=types)
    try:
        rows, _, plan = read_here(options)
        from_text = {name for schema in plan.binding.reading.text.values() for name in schema.rules}
        keys = [key for key in expand(on, rows.schema.names) if key in from_text and rows[key].type != pa.string()]
        as_text = replace(options, columns=tuple(keys), stored_types=pa.schema(dict.fromkeys(keys, pa.string())))
        typed = dict(zip(keys, read_here(as_text)[0].columns, strict=True)) if keys else {}
    except UsageError as error:
        raise UsageError(f"In the table {path}: {str(error).removeprefix('--columns: ')}") from None
    except GdspipeError as error:
        raise GdspipeError(re.sub(r"\n.*--on-error quarantine\.", "", str(error))) from None  # That is for sources.
    advice = "Reader options do not apply to a table, but a Parquet one keeps its own types."
    notices = tuple(f"In the table {path}: {text} {advice}" for text in plan.guesses())
    return JoinTable(rows, typed, path, digest, notices)


def _with_chosen_tables(fit: Fit, spec: Spec, choice: str | None, *, beside_definition: bool) -> Fit:
    """Compare each stored table with its file, where that can be seen. Only the user can say which one is right."""
    current = {}
    for number, join in () if choice == "stored" else spec.joins.items():
        found = fit.statistics[key := statistic_key(number)]
        recorded = Path(found["path"]) if "path" in found and not beside_definition else None
        if recorded and store.is_file(recorded):
            path: Path | None = recorded
        else:  # On another host, a file that merely has the table's name is used only if the user asks for it.
            path = _find(join, spec) if choice or not recorded else None
        if path is None and choice == "current":
            raise UsageError(f"There is no current table {recorded or join.table} to join.")
        if path is None or store.sha256(path) == found.get("sha256"):
            continue
        stored, added = fit.read_table(key), decode_schema(found["schema"])
        on = pa.schema([field for field in stored.schema if field.name not in added.names])
        theirs = pa.schema([field.with_name(field.name.removeprefix(join.prefix)) for field in added])
        try:
            table = join.keyed(_read(path, join, theirs.names, theirs), on, theirs.names)
        except GdspipeError:
            if choice:
                raise
            table = None
        if table and table.rows.equals(stored):
            continue
        if not (table and choice):
            raise UsageError(
                f"{path} has changed since the pipeline was fitted.\nSay --tables stored to join the table of the fit, "
                'or --tables current to join this one. In Python that is tables="stored" or "current".'
            )
        current[key] = CurrentTable(table.digest, table.rows)
    return replace(fit, current=current)
