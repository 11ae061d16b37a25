"""Tables of states give RE2's answers, in plain Python here and on the GPU with every lane busy."""

import random

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from gdspipe import Pipeline, ops
from gdspipe._compute.automata import automaton
from tests.support import job_notices

PARTS = [*"abksKé.^$|()*+?{]}- @", "(?:", "(?i:", "(?i)", "(?s)", "(?P<x>", "*?", "{2}", "{1,3}", "{2,}", "{0}"]
PARTS += ["[a-c]", "[^a]", r"[^\d\s]", "[]a]", "[a-]", r"[\w-b]", "[é-ëa]", "[^k]", r"[^\W]", "[A-z]"]
PARTS += [f"\\{letter}" for letter in "dwsDWSbAzn."]
LETTERS = "abcksKSBé\u212a\u017f1_ \n.-]日🙂ê{"
COMMON = [r"[a-z]+@[a-z]+\.com", r"^https?://(www\.)?[^/]+", r"(?i)\b(spam|scam)\b", r"\d{3}-\d{2,4}$", r"^\s*$"]


def follow(table, text):
    classes, states, state = table[:257], table[257:], 1
    for byte in [*text.encode(), 256]:
        state = states[state * (classes[256] + 1) + classes[byte]]
    return state == 0


def random_texts(rng, count):
    return ["".join(rng.choices(rng.choice([LETTERS, "ab", "abk "]), k=rng.randrange(7))) for _ in range(count)]


def random_patterns(rng, count):
    """Those that RE2 accepts, and that have a table."""
    while count:
        pattern = "".join(rng.choices(PARTS, k=rng.randrange(1, 8)))
        try:
            pc.match_substring_regex(pa.array([""]), pattern)
        except pa.ArrowInvalid:
            continue
        if automaton(pattern) is not None:
            count -= 1
            yield pattern


@pytest.mark.parametrize("seed", range(4))
def test_a_table_matches_as_re2_does(seed):
    rng = random.Random(seed)
    for pattern in random_patterns(rng, 150):
        texts, table = random_texts(rng, 60), automaton(pattern).tolist()
        assert [follow(table, text) for text in texts] == pc.match_substring_regex(texts, pattern).to_pylist(), pattern


@pytest.mark.parametrize("pattern", [r"\pL", "[[:alpha:]]", "(?m)^a", "(?i)é", "[^é]", r"\Ba", "a{,2}", "a[ab]{20}c"])
def test_other_patterns_are_left_to_re2(pattern):
    assert automaton(pattern) is None


def test_every_lane_matches_as_duckdb_does(rows_of):
    rng, patterns = random.Random(9), [*COMMON, *random_patterns(random.Random(8), 10)]
    words = [*random_texts(rng, 300), "a@b.com", "http://www.x.org/", "SCAM ", "555-0100", " " * 999]
    texts = [None if rng.random() < 0.05 else "".join(rng.choices(words, k=rng.randrange(9))) for _ in range(4000)]
    table = pa.table({"text": texts})
    columns = {f"m{n}": f"regexp_matches(text, '{pattern}')" for n, pattern in enumerate(patterns)}
    columns["whole"] = "regexp_full_match(text, '[abk ]*', 'i')"
    files = {f"{n:02}.parquet": table for n in range(24)}
    found, report = rows_of(files, pipeline=Pipeline([ops.Derive(columns), ops.Drop("text")]), shard_size=1)
    query = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
    assert found.equals(pa.concat_tables([pa.table(duckdb.from_arrow(table).project(query))] * 24))
    assert (report.shards, job_notices(report)) == (24, [])
