"""What CEL selectors certainly require of a device.

Tenants write these, so none is run. Only a few simple terms that are joined by && are read, and the rest is taken to
allow anything.
"""

import re
from collections.abc import Iterator

from clusters.objects import Json
from clusters.objects.facts.devices import DRIVER, Likenesses, Selection
from clusters.objects.reading.paths import dig

_TEXT = r"""(?:"[^"\\\n]*"|'[^'\\\n]*')"""
_TOKEN = re.compile(rf"{_TEXT}|&&|\|\||//|\w+|\S")
# An alternative or a condition makes no term certain. A comment or an escape would hide where a text ends.
_UNREADABLE = {"||", "?", "//", '"', "'", "`", '""', "''"}
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_DEEPEST = 8
_FIELD = rf"device\.(?:driver|attributes\[(?P<domain>{_TEXT})\](?:\.(?P<name>\w+)|\[(?P<key>{_TEXT})\]))"
_OPERAND = rf"(?P<cast>string\()?{_FIELD}(?(cast)\))"
_VALUE = rf"(?P<value>{_TEXT}|true|false|0|[1-9][0-9]*)"
_EQUALITIES = (re.compile(f"{_OPERAND}=={_VALUE}"), re.compile(f"{_VALUE}=={_OPERAND}"))
_LIKENESS = re.compile(
    rf"{_FIELD}(?:\.(?:lower|upper)Ascii\(\))?(?:\.(?:contains|startsWith|endsWith)\((?P<part>{_TEXT})\)"
    rf"|\.matches\((?P<pattern>{_TEXT})\)| in \[(?P<listed>{_TEXT}(?:,{_TEXT})*),?\])"
)
_PLAIN_PATTERN = re.compile(r"(?:\(\?i\))?\^?(?:\.\*)?([-\w ]+)(?:\.\*)?\$?")


def read(selectors: list[Json] | None) -> tuple[Selection, bool]:
    """The second value says whether that is all that they require."""
    found = [_equality(term) for term in _required(selectors)]
    return dict(filter(None, found)), all(found)


def likenesses(selectors: list[Json] | None) -> Likenesses:
    """From the usual ways to ask for a product by a part of its name, or for one of several."""
    found = {}
    for match in filter(None, map(_LIKENESS.fullmatch, _required(selectors))):
        texts = [text[1:-1] for text in re.findall(_TEXT, match["part"] or match["listed"] or "")]
        if match["pattern"]:
            plain = _PLAIN_PATTERN.fullmatch(match["pattern"][1:-1])
            texts = [plain[1]] if plain else []
        if texts and match["domain"]:
            found[_attribute(match)] = tuple(text.lower() for text in texts)
    return found


def _required(selectors: list[Json] | None) -> Iterator[str]:
    for each in selectors or []:
        for term in _terms(_TOKEN.findall(dig(each, "cel", "expression") or ""), _DEEPEST):
            # A word that stands before another, as in `x in y`, must not run into it.
            yield "".join(f" {token} " if token == "in" else token for token in term)


def _terms(tokens: list[str], levels: int) -> Iterator[list[str]]:
    """The parts that must all be true."""
    if not levels or not _UNREADABLE.isdisjoint(tokens):
        yield []
        return
    term, depth = list[str](), 0
    for token in (*tokens, "&&"):
        depth += _DEPTH.get(token, 0)
        if token != "&&" or depth:
            term.append(token)
            continue
        yield from _terms(term[1:-1], levels - 1) if _is_in_brackets(term) else [term]
        term = []


def _is_in_brackets(term: list[str]) -> bool:
    depth = 0
    for token in term[:-1]:
        if not (depth := depth + _DEPTH.get(token, 0)):
            return False
    return term[:1] == ["("] and term[-1] == ")"


def _equality(term: str) -> tuple[str, str] | None:
    if (match := next(filter(None, (form.fullmatch(term) for form in _EQUALITIES)), None)) is None:
        return None
    return _attribute(match), match["value"][1:-1] if match["value"][0] in "\"'" else match["value"]


def _attribute(match: re.Match[str]) -> str:
    return f"{match['domain'][1:-1]}/{match['name'] or match['key'][1:-1]}" if match["domain"] else DRIVER
