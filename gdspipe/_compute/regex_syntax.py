"""Parse the common part of RE2's syntax into a tree over bytes. RE2 has accepted the pattern already.

Whatever is left out raises `Unsupported`, and is then matched by RE2 itself.
"""

import re
from typing import NamedTuple


class Unsupported(Exception):
    pass


class Tree(NamedTuple):
    kind: str  # byte, sequence, either, repeat, or one of the assertions start, end and word_edge
    parts: "tuple[Tree, ...]" = ()
    allowed: frozenset[int] = frozenset()  # the values of a byte
    least: int = 0
    most: int | None = None  # of a repeat; None means no limit


class _Letters(NamedTuple):
    """A set of characters."""

    codes: frozenset[int]
    beyond_ascii: bool = False  # whether it also has every character that is not ASCII


_ASCII = frozenset(range(128))
WORD = frozenset(code for code in _ASCII if chr(code).isalnum() or chr(code) == "_")
_NAMED = {"d": frozenset(b"0123456789"), "w": WORD, "s": frozenset(b"\t\n\f\r ")}
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "f": "\f", "v": "\v"}
_ASSERTIONS = {"^": "start", "$": "end", r"\A": "start", r"\z": "end", r"\b": "word_edge"}
_FOLDED_BEYOND_ASCII = {ord("k"): 0x212A, ord("s"): 0x17F}  # the Kelvin sign and the long s
_REPEAT = r"(?:([*+?])|\{(0|[1-9][0-9]*)(,(0|[1-9][0-9]*)?)?\})\??"


def parse(pattern: str) -> Tree:
    parser = _Parser(pattern)
    tree = parser.alternatives("")
    if parser.take("."):
        raise Unsupported
    return tree


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern, self._at = pattern, 0

    def take(self, form: str) -> re.Match[str] | None:
        if found := re.compile(form, re.DOTALL).match(self._pattern, self._at):
            self._at = found.end()
        return found

    def alternatives(self, flags: str) -> Tree:
        """Up to the end of a group. Flags such as `(?i)` last until then."""
        options: list[list[Tree]] = [[]]
        while not self.take(r"(?=\))|\Z"):
            if self.take(r"\|"):
                options.append([])
            elif found := self.take(r"\(\?([is]+)\)"):
                flags += found[1]
            else:
                options[-1].append(self._repeated(self._atom(flags)))
        return Tree("either", tuple(Tree("sequence", tuple(option)) for option in options))

    def _repeated(self, atom: Tree) -> Tree:
        """Greedy and lazy repeats match the same texts."""
        if not (found := self.take(_REPEAT)):
            return atom
        sign, least, comma, most = found.groups()
        if sign:
            return Tree("repeat", (atom,), least=int(sign == "+"), most=1 if sign == "?" else None)
        return Tree("repeat", (atom,), least=int(least), most=int(most) if most else None if comma else int(least))

    def _atom(self, flags: str) -> Tree:
        if found := self.take(r"\((?:\?([is]*):|\?P<\w+>|(?!\?))"):
            inside = self.alternatives(flags + (found[1] or ""))
            self.take(r"\)")
            return inside
        if found := self.take(r"[$^]|\\[Azb]"):
            return Tree(_ASSERTIONS[found[0]])
        if self.take(r"\."):
            return _one_of(_Letters(_ASCII - (set() if "s" in flags else {ord("\n")}), beyond_ascii=True))
        if self.take(r"\["):
            return _one_of(self._bracketed(flags))
        if self.take(r"[(*+?{]"):
            raise Unsupported
        return _one_of(self._named(flags) or _folded({self._character()}, flags))

    def _bracketed(self, flags: str) -> _Letters:
        negated, members = self.take(r"\^"), list[_Letters]()
        while not (members and self.take(r"\]")):
            if self.take(r"\[:"):
                raise Unsupported
            if not (member := self._named(flags)):
                first = self._character()
                last = self._character() if self.take(r"-(?!\])") else first
                if last - first > 256:
                    raise Unsupported
                member = _folded(set(range(first, last + 1)), flags)
            members.append(member)
        codes = frozenset[int]().union(*(member.codes for member in members))
        letters = _Letters(codes, any(member.beyond_ascii for member in members))
        return _negated(letters) if negated else letters

    def _named(self, flags: str) -> _Letters | None:
        if not (found := self.take(r"\\([dwsDWS])")):
            return None
        letters = _folded(set(_NAMED[found[1].lower()]), flags)
        return _negated(letters) if found[1].isupper() else letters

    def _character(self) -> int:
        if found := self.take(r"\\([ntrfv])"):
            return ord(_CONTROLS[found[1]])
        if found := self.take(r"\\([ -/:-@\[-`{-~])|([^\\])"):
            return ord(found[1] or found[2])
        raise Unsupported


def _folded(codes: set[int], flags: str) -> _Letters:
    if "i" in flags:
        if not codes <= _ASCII:
            raise Unsupported
        codes |= {ord(chr(code).swapcase()) for code in codes}
        codes |= {other for code, other in _FOLDED_BEYOND_ASCII.items() if code in codes}
    return _Letters(frozenset(codes))


def _negated(letters: _Letters) -> _Letters:
    if not (letters.beyond_ascii or letters.codes <= _ASCII):
        raise Unsupported
    return _Letters(_ASCII - letters.codes, not letters.beyond_ascii)


def _one_of(letters: _Letters) -> Tree:
    """Any of the characters, in UTF-8."""

    def spelled(*choices: range | frozenset[int] | list[int]) -> Tree:
        return Tree("sequence", tuple(Tree("byte", allowed=frozenset(each)) for each in choices))

    options = [spelled(letters.codes & _ASCII)]
    for code in sorted(letters.codes - _ASCII):
        options.append(spelled(*([byte] for byte in chr(code).encode(errors="surrogatepass"))))
    if letters.beyond_ascii:
        leads = range(0xC2, 0xE0), range(0xE0, 0xF0), range(0xF0, 0xF5)
        options += [spelled(lead, *[range(0x80, 0xC0)] * more) for more, lead in enumerate(leads, 1)]
    return Tree("either", tuple(options))
