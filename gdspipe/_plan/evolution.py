"""A table whose columns are no longer those that an output was made from."""

from collections.abc import Sequence

from gdspipe._errors import UsageError
from gdspipe._journal import Journal
from gdspipe._messages import listed
from gdspipe._model import Table
from gdspipe._plan.options import Options


def changed_columns(journal: Journal, tables: Sequence[Table]) -> list[str]:
    """Those that the journal's runs have read, and that have since been dropped, renamed, replaced or retyped."""
    read = [field.name for field in journal.finished_schema or journal.schema or ()]
    pairs = (
        (journal.tables[each.root]["columns"], each.record["columns"]) for each in tables if each.root in journal.tables
    )
    return [name for before, now in pairs for name in read if name in before and before[name] != now.get(name)]


def why_rebuild(journal: Journal, tables: Sequence[Table], options: Options) -> str | None:
    """A notice, if a finished output must be built again to equal its table. Raises if that is the user's choice."""
    for table in tables:
        if journal.tables.get(table.root, table.record)["id"] != table.id and (journal.commits or journal.frozen):
            raise UsageError(
                f"{table.root} is now another table than the one that {options.out} was made from.\n"
                "Say --overwrite to read it in that one's place, or choose another --out."
            )
    if not (journal.finished_schema is not None and tables):
        return None
    changed, is_mirror = changed_columns(journal, tables), len(options.sources) == 1 and not options.pipeline
    is_mirror = is_mirror and all(
        journal.files[p.file].table_id == tables[0].id for s in journal.live for p in s.pieces
    )
    if changed and not is_mirror:
        raise UsageError(
            f"These columns of the table have been dropped, renamed or changed since {options.out} was made: "
            f"{listed(changed)}.\nSay --overwrite to build it again, or read an earlier --snapshot."
        )
    if is_mirror and not (options.columns or options.new_columns):
        changed += [field.name for field in tables[0].fields if field.name not in journal.finished_schema.names]
    return f"The table's columns have changed ({listed(changed)}), so the output is built again." if changed else None
