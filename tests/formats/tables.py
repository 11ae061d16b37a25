"""Random tables, and writers for them that owe nothing to the reader."""

import gzip
import json
from datetime import UTC, date, datetime, timedelta

PIECES = [
    "a",
    "Zoë",
    " ",
    ",",
    ";",
    "\t",
    "|",
    '"',
    '""',
    "\n",
    "\r\n",
    "\\",
    "NA",
    "007",
    "1.5",
    "'",
    "#",
    "€",
    "}",
    "[",
]


def _text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(5)))


def _moment(rng):
    return datetime.min + timedelta(microseconds=rng.randrange(315 * 10**15))


SCALARS = {
    "int": lambda rng: rng.randrange(-(2**63), 2**63) >> rng.randrange(64),
    "float": lambda rng: rng.randrange(-(10**6), 10**6) / 64 + 1 / 128,
    "bool": lambda rng: rng.random() < 0.5,
    "text": _text,
}
TIMES = {"date": lambda rng: _moment(rng).date(), "time": _moment, "utc": lambda rng: _moment(rng).replace(tzinfo=UTC)}


def random_csv(rng):
    """The bytes of a file, and its rows."""
    makers = SCALARS | TIMES
    kinds = rng.choices(list(makers), k=rng.randrange(1, 7))
    rows = [
        {"id": n} | {f"{kind} {at}": None if rng.random() < 0.2 else makers[kind](rng) for at, kind in enumerate(kinds)}
        for n in range(rng.randrange(2, 80))
    ]
    rows[-1] |= {name: "word" for name in rows[0] if name.startswith("text")}
    mark, end, quote_all = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"]), rng.random() < 0.3

    def field(value):
        if value is None:
            return ""
        text = value.isoformat() if isinstance(value, date) else str(value)
        needs = not text or text[0] in '" ' or any(c in text for c in mark + "\r\n")
        return '"' + text.replace('"', '""') + '"' if quote_all or needs else text

    text = end.join(mark.join(map(field, line)) for line in [rows[0], *(row.values() for row in rows)])
    return _stored(rng, text + rng.choice(["", end, end * 2]), ["cp1252"]), rows


def _maker(rng, depth):
    kind = rng.choice([*SCALARS, "list", "struct"] if depth else list(SCALARS))
    if kind == "list":
        item = _maker(rng, depth - 1)
        return lambda: None if rng.random() < 0.2 else [item() for _ in range(rng.randrange(4))]
    if kind == "struct":
        fields = {f"k{n}": _maker(rng, depth - 1) for n in range(rng.randrange(1, 4))}
        return lambda: None if rng.random() < 0.2 else {name: make() for name, make in fields.items()}
    return lambda: None if rng.random() < 0.2 else SCALARS[kind](rng)


def random_json(rng):
    makers = {f"c{n}": _maker(rng, 3) for n in range(rng.randrange(1, 5))}
    rows = [{"id": n} | {name: make() for name, make in makers.items()} for n in range(rng.randrange(1, 60))]
    style = {"ensure_ascii": rng.random() < 0.5, "separators": rng.choice([(",", ":"), (", ", ": ")])}
    sparse = [{k: v for k, v in rng.sample(list(row.items()), len(row)) if v is not None} for row in rows[1:]]
    if rng.random() < 0.2:
        text = json.dumps([rows[0], *sparse], indent=rng.choice([None, 1]), **style)
    else:
        text = rng.choice(["\n", "\r\n"]).join(json.dumps(row, **style) for row in [rows[0], *sparse])
    return _stored(rng, text, []), rows


def _stored(rng, text, other_encodings):
    data = text.encode(rng.choice(["utf-8"] * 4 + ["utf-8-sig", "utf-16", *other_encodings]))
    return gzip.compress(data) if rng.random() < 0.1 else data
