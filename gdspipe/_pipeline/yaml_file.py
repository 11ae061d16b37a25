"""Reading a pipeline file, with a line number for every mistake."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from gdspipe._errors import UsageError
from gdspipe._model import JsonObject
from gdspipe._pipeline import checks, definition
from gdspipe._pipeline.definition import Definition
from gdspipe._pipeline.split import checked_split
from gdspipe._store import store

_TEXT_OPTIONS = {"columns", "names", "on", "by", "null", "select", "drop", "filter", "derive", "where", "separator"}
_TEXT_OPTIONS |= {"rename", "aggregates", "target", "only", "prefix", "asof", "order_by", "time", "known_at", "column"}
_WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "~": None, "": None}
_WHOLE = re.compile(r"[+-]?(0|[1-9](_?[0-9])*)")
_FRACTION = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


def read(path: Path) -> Definition:
    try:
        return _File(path).definition(yaml.compose(store.read(path).decode(), yaml.SafeLoader))
    except OSError as error:
        raise UsageError(f"Cannot read the pipeline file {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        raise UsageError(
            f"{path}, line {mark.line + 1 if mark else 1}: This is not valid YAML: {error.problem}. "
            'Check the indentation and brackets, and put expressions and globs in quotes, as in "*_id".'
        ) from None
    except (yaml.YAMLError, UnicodeDecodeError, RecursionError):
        raise UsageError(f"{path} is not a pipeline file: those are YAML in UTF-8.") from None


class _File:
    def __init__(self, path: Path) -> None:
        self._path = path

    def definition(self, root: Any) -> Definition:
        if not isinstance(root, yaml.MappingNode):
            raise UsageError(f"{self._path}, line 1: A pipeline file starts with `version: 1`, followed by `steps:`.")
        data, nodes = self._plain(root), {key.value: value for key, value in root.value}
        with self._at(root):
            checks.keys(data, ["version", "source", "steps", "split", "shuffle"], "A pipeline")
            if "version" not in data:
                raise UsageError(f"The version is missing. Start the file with `version: {definition.VERSION}`.")
            if data["version"] != definition.VERSION:
                problem = f"This gdspipe reads `version: {definition.VERSION}`, not {data['version']!r}."
                raise checks.WrongOption(f"{problem} A later version needs a later gdspipe.", "version")
            if not isinstance(data.get("steps"), list | None):
                raise checks.WrongOption("steps is a list: start each step with a dash.", "steps")
        steps = []
        places: dict[int | str, str] = {"split": self._place(nodes.get("split", root))}
        for number, step in enumerate(data.get("steps") or ()):
            places[number] = self._place(node := nodes["steps"].value[number])
            with self._at(node):
                steps.append(definition.step_from_data(step))
        with self._at(nodes.get("split", root)):
            split = checked_split(data.get("split"))
        with self._at(nodes.get("shuffle", root)):
            shuffle = definition.checked_shuffle(data.get("shuffle"))
        with self._at(nodes.get("source", root)):
            source = definition.checked_source(data.get("source"))
        return Definition(tuple(steps), split, shuffle, source, places, self._path.absolute().parent)

    def _place(self, node: Any) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"

    @contextlib.contextmanager
    def _at(self, node: Any) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            key = _key(node, error.option) if isinstance(error, checks.WrongOption) else None
            raise UsageError(f"{self._place(key or node)}: {error}") from None

    def _plain(self, node: Any, *, as_text: bool = False) -> Any:
        """PyYAML would read the key `on` as true, the column `no` as false, `007` as 7 and `1e6` as text."""
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, as_text=as_text) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            data: JsonObject = {}
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode) or key.value in data:
                    problem = f"{key.value!r} is given twice" if isinstance(key.value, str) else "A key must be a name"
                    raise UsageError(f"{self._place(key)}: {problem}. Remove or rename it.")
                data[key.value] = self._plain(value, as_text=as_text or key.value in _TEXT_OPTIONS)
            return data
        if as_text or node.style:
            return node.value
        if _WHOLE.fullmatch(node.value):
            return int(node.value)
        return float(node.value) if _FRACTION.fullmatch(node.value) else _WORDS.get(node.value, node.value)


def _key(node: Any, name: str) -> Any:
    """The shallowest key of this name."""
    pairs = list(node.value) if isinstance(node, yaml.MappingNode) else []
    for key, value in pairs:
        if key.value == name:
            return key
        if isinstance(value, yaml.MappingNode):
            pairs += value.value
    return None
