import gzip
import json

import pyarrow as pa
import pytest

import gdspipe
from tests.profile.tables import of_every_type
from tests.support import cli, write_files


def test_it_goes_on_through_files_and_shards_and_no_farther_than_it_must(client, engine, tmp_path):
    quoted = "n,s\n" + "".join(f'{n},"a\nb"\n' for n in range(3, 300))
    files = {"a.parquet": pa.table({"n": [0, 1]}), "b.csv.gz": gzip.compress(b"n,s\n2,007\n"), "c.csv": quoted}
    source = write_files(tmp_path, files | {"d.csv": "n,s\n" + "1,x\n" * 50_000 + "1,2,3\n"})
    frame = gdspipe.head(source, 200, client, engine=engine, shard_size=300)
    assert (frame["n"].tolist(), frame["s"][2:4].tolist()) == (list(range(200)), ["007", "a\nb"])
    assert gdspipe.head(source, 2, client, engine=engine, shard_size=300, filter="n > 298 OR s = 'x'", columns="n")[
        "n"
    ].tolist() == [
        299,
        1,
    ]
    assert list(gdspipe.head(source, 0, client, engine=engine).columns) == ["n", "s"]
    with pytest.raises(gdspipe.UsageError, match="number of rows"):
        gdspipe.head(source, -1)


def test_the_command_shows_every_type_as_json_and_as_harmless_text(tmp_path):
    table, shown = of_every_type()
    source = write_files(tmp_path, {"a.parquet": table.rename_columns({"bool": ">[red]\x1b"})})
    rows = json.loads(cli("head", source, "-n", 3, "--json").stdout, parse_constant=pytest.fail)["rows"]
    lows, highs = map(list, zip(*shown.values(), strict=True))
    assert [list(row.values()) for row in rows] == [highs, [None] * len(shown), lows]
    for command in ("head", "profile"):
        text = cli(command, source).stdout
        assert "\x1b" not in text and r">[red]\x1b" in text and r"é\x1b[2J" in text and "10183-09-21" in text
        assert max(map(len, text.splitlines())) <= 80
