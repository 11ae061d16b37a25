"""A pipeline as its author wrote it, and its form as plain data: that of the YAML file and of the stored JSON."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gdspipe._errors import UsageError
from gdspipe._messages import suggestion
from gdspipe._model import JsonObject
from gdspipe._pipeline import checks
from gdspipe._pipeline.operators import OPERATORS
from gdspipe._pipeline.operators.base import Operator
from gdspipe._pipeline.operators.map import Map

VERSION = 1
_NAMES: dict[type[Operator], str] = {kind: name for name, kind in OPERATORS.items()} | {Map: "map"}
_SOURCE_TEXTS = ("format", "delimiter", "encoding", "decimal", "date_format", "quoting", "short_rows")


@dataclass(frozen=True)
class Definition:
    steps: tuple[Operator, ...]
    split: JsonObject | None
    shuffle: JsonObject | None
    source: JsonObject
    places: Mapping[int | str, str] = field(default_factory=dict)
    """The file and line of each step, by number, and of "split"."""
    folder: Path = Path()
    """Where a join looks first for its table."""
    scoring: bool = False
    """Whether filters, the split and the shuffle are skipped. That is a way to use a fit, and is not stored with it."""
    is_history: bool = False
    """Whether, in scoring, it is bound to the past rows for its windows."""

    def place(self, number: int) -> str:
        return self.places.get(number) or f"Step {number + 1} ({name_of(self.steps[number])})"

    def as_data(self) -> JsonObject:
        steps = [{name_of(step): step._as_data()} for step in self.steps]
        return {"source": self.source, "steps": steps, "split": self.split, "shuffle": self.shuffle}


def name_of(step: Operator) -> str:
    return _NAMES[type(step)]


def checked_step(step: Any) -> Operator:
    if type(step) not in _NAMES:
        raise UsageError(f"A step is an operator of gdspipe.ops, such as ops.Log1p('x'), not {step!r}.")
    return step


def _needs_no_option(name: str) -> bool:
    kind: Any = OPERATORS.get(name)
    return bool(kind) and not kind._bare and dataclasses.fields(kind)[0].default is not dataclasses.MISSING


def step_from_data(step: Any) -> Operator:
    step = {step: None} if isinstance(step, str) and _needs_no_option(step) else step
    if not isinstance(step, dict) or not step:
        raise UsageError(f"A step is an operator with its options, such as `- log1p: {{columns: x}}`, not {step!r}.")
    (name, options), *others = step.items()
    if name not in OPERATORS:
        raise UsageError(f"There is no operator {name!r}. {suggestion(name, list(OPERATORS))}")
    if others:
        extra = others[0][0]
        fix = "Start it with a dash of its own" if extra in OPERATORS else f"Indent it further, under {name}"
        raise checks.WrongOption(f"A step holds one operator, but {extra!r} follows {name!r}. {fix}.", extra)
    kind: Any = OPERATORS[name]
    if kind._bare:
        return kind(options)
    fields = dataclasses.fields(kind)
    is_optional = options in (None, "") and _needs_no_option(name)
    options = options if isinstance(options, dict) else {} if is_optional else {fields[0].name: options}
    checks.keys(options, [each.name for each in fields], name)
    if missing := [each.name for each in fields if each.default is dataclasses.MISSING and each.name not in options]:
        raise UsageError(f"{name} needs the option {missing[0]!r}.")
    return kind(**options)


def checked_shuffle(shuffle: Any) -> JsonObject | None:
    if shuffle is None or shuffle is False:
        return None
    options = {} if shuffle is True or shuffle == {} else checks.mapping(shuffle, "shuffle", "{seed: 7}")
    checks.keys(options, ["seed", "scope"], "shuffle")
    is_global = checks.choice(options.get("scope", "part"), "scope", ("part", "global")) == "global"
    seed = checks.whole(options.get("seed", 0), "seed", 0, 2**63 - 1)
    return {"seed": seed, "scope": "global"} if is_global else {"seed": seed}


def checked_source(source: Any) -> JsonObject:
    """Only the shapes are checked here. `ingest` checks the values, as it does those of its own options."""
    options = checks.mapping(source, "source", "{header: false}") if source else {}
    checks.keys(options, [*_SOURCE_TEXTS, "header", "names", "types", "null", "columns", "filter"], "source")
    for name, value in options.items():
        if name in _SOURCE_TEXTS:
            checks.text(value, name)
        elif name == "filter":
            options[name] = checks.expression(value, name)
        elif name == "types":
            given = checks.mapping(value, name, '{"C*": string}')
            options[name] = {pattern: str(dtype) for pattern, dtype in given.items()}
        elif name == "null":
            options[name] = [value] if isinstance(value, str) else list(map(str, checks.sequence(value, name, "[NA]")))
        elif name != "header":
            options[name] = list(checks.names(value, name))
        elif not isinstance(value, bool):
            raise checks.WrongOption(f"header takes true or false, not {value!r}.", name)
    return options
