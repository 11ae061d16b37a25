"""Functions of text. Regular expressions are RE2's, as in DuckDB. Those that have no automaton run on the host."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gdspipe._compute import Column
from gdspipe._compute.automata import automaton
from gdspipe._compute.conversions import advice_on_value
from gdspipe._compute.types import types
from gdspipe._expr import logic
from gdspipe._expr.casts import cast
from gdspipe._expr.nodes import Node, Refusal, Scope, constant, fixed, host, make

TEXT = pa.string()
_SPACES = " \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_FAR = 2**31 - 1


def text_of(node: Node) -> Node:
    if not (types.is_string(node.dtype) or types.is_null(node.dtype)):
        raise Refusal(f"It needs text where it has {node.dtype}. {advice_on_value('text', node.dtype)}")
    return cast(node, TEXT)


def apply(function: str, dtype: pa.DataType, node: Node, *constants: Any) -> Node:
    return make(_run_text, dtype, text_of(node), data=(function, constants))


def _run_text(scope: Scope, node: Node) -> Column:
    function, constants = node.data
    return scope.compute.text(function, scope.column(node.args[0]), *constants)


def length(node: Node) -> Node:
    is_list = types.is_list(node.dtype)
    return cast(make(_run_lengths, pa.int32(), node) if is_list else apply("characters", pa.int32(), node), pa.int64())


def _run_lengths(scope: Scope, node: Node) -> Column:
    return scope.compute.lengths(scope.column(node.args[0]))


def strlen(node: Node) -> Node:
    return cast(apply("bytes", pa.int32(), node), pa.int64())


def change_case(function: str, node: Node) -> Node:
    return apply(function, TEXT, node)


def trim(function: str, node: Node, characters: Node | None = None) -> Node:
    return apply(function, TEXT, node, _SPACES if characters is None else fixed(characters, str, "What to trim"))


def search(function: str, node: Node, pattern: Node) -> Node:
    return apply(function, logic.BOOL, node, fixed(pattern, str, "The text to look for"))


def like(node: Node, pattern: Node) -> Node:
    text = fixed(pattern, str, "The pattern of LIKE")
    core = text.strip("%")
    function = {f"%{core}%": "contains", f"{core}%": "starts_with", f"%{core}": "ends_with"}.get(text)
    if function and "%" not in core and "_" not in core:
        return apply(function, logic.BOOL, node, core)
    return apply("like", logic.BOOL, node, text)


def ilike(node: Node, pattern: Node) -> Node:
    return like(change_case("lower", node), change_case("lower", pattern))


def _slice(node: Node, start: int, stop: int) -> Node:
    return apply("slice", TEXT, node, *(max(-_FAR, min(place, _FAR)) for place in (start, stop)))


def substring(node: Node, start: Node, count: Node | None = None) -> Node:
    first, size = fixed(start, int, "The start"), _FAR if count is None else fixed(count, int, "The length")
    if first < 1 or size < 0:
        raise Refusal("substring counts from 1, and takes no negative length. For the end of a text, use right().")
    return _slice(node, first - 1, first - 1 + size)


def left(node: Node, count: Node) -> Node:
    return _slice(node, 0, fixed(count, int, "The length"))


def right(node: Node, count: Node) -> Node:
    size = fixed(count, int, "The length")
    return _slice(node, -size, _FAR if size else 0)


def replace(node: Node, old: Node, new: Node) -> Node:
    target, replacement = fixed(old, str, "The text to replace"), fixed(new, str, "The replacement")
    return apply("replace", TEXT, node, target, replacement) if target else text_of(node)


def checked_separator(separator: Node) -> str:
    if not (text := fixed(separator, str, "The separator")):
        raise Refusal("The separator is empty.")
    return text


def split(node: Node, separator: Node) -> Node:
    return apply("split", pa.list_(TEXT), node, checked_separator(separator))


def concat(*nodes: Node) -> Node:
    """Skips nulls."""
    if len(nodes) == 1:
        return logic.coalesce(cast(nodes[0], TEXT), constant("", TEXT))
    return make(_run_concat, TEXT, *(cast(node, TEXT) for node in nodes))


def _run_concat(scope: Scope, node: Node) -> Column:
    return scope.compute.join_text([scope.column(arg) for arg in node.args])


def append(first: Node, second: Node) -> Node:
    """`||`, which is null if either side is."""
    return make(_run_append, TEXT, cast(first, TEXT), cast(second, TEXT))


def _run_append(scope: Scope, node: Node) -> Column:
    compute, columns = scope.compute, [scope.column(arg) for arg in node.args]
    result = compute.join_text(columns)
    for column in columns:
        if (valid := compute.valid(column)) is not None:
            result = compute.choose(valid, result, column)
    return result


def checked_pattern(pattern: Node, options: Node | None, allowed: str) -> tuple[str, str]:
    text, flags = fixed(pattern, str, "The pattern"), "" if options is None else fixed(options, str, "The options")
    if set(flags) - set(allowed):
        raise Refusal(f"The options of this regular expression are {', '.join(allowed)}, not {flags!r}.")
    try:
        pc.match_substring_regex(pa.array([""]), text)
    except pa.ArrowInvalid as error:
        raise Refusal(f"{error}.") from None
    return "".join(f"(?{flag})" for flag in flags if flag != "g") + text, flags


def regexp_matches(node: Node, pattern: Node, options: Node | None = None) -> Node:
    return _matching(node, checked_pattern(pattern, options, "is")[0])


def regexp_full_match(node: Node, pattern: Node, options: Node | None = None) -> Node:
    return _matching(node, rf"\A(?:{checked_pattern(pattern, options, 'is')[0]})\z")


def _matching(node: Node, pattern: str) -> Node:
    if automaton(pattern) is None:
        return host(_matches, logic.BOOL, text_of(node), constants=(pattern,))
    return apply("matches", logic.BOOL, node, pattern)


def _matches(column: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(column, pattern)


def regexp_replace(node: Node, pattern: Node, new: Node, options: Node | None = None) -> Node:
    (text, flags), replacement = checked_pattern(pattern, options, "gis"), fixed(new, str, "The replacement")
    if "g" not in flags:
        raise Refusal("regexp_replace is supported with the option 'g' only, which replaces every match.")
    try:
        _replace_all(pa.array([""]), text, replacement)
    except pa.ArrowInvalid as error:
        raise Refusal(f"{error}.") from None
    return host(_replace_all, TEXT, text_of(node), constants=(text, replacement))


def _replace_all(column: pa.ChunkedArray, pattern: str, replacement: str) -> pa.ChunkedArray:
    return pc.replace_substring_regex(column, pattern, replacement)
