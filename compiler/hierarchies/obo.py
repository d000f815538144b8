"""An OBO ontology."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...runtime.stored.format_rules import format_name
from ...runtime.text import abridged, counted
from ..frontend.source import Source
from ..support.diagnostics import raise_if_any
from .graph import Hierarchy, Place, tidy

_OPENING = re.compile(r"\s*(?:\[term\]\s*(?:!.*)?$|format-version\s*:)", re.IGNORECASE)
_STANZA = re.compile(r"\[ ?(\w+) ?\](?: ?!.*)?")
# What comes before any {qualifiers} and ! comment, and the qualifiers.
_VALUE = re.compile(r'((?:\\.|[^{!])*)(\{(?:"(?:\\.|[^"\\])*"|[^}])*)?')
_NAME_END = re.compile(r"(?<!\\)!.*| \{\w+ ?=.*")
_QUOTED = re.compile(r'"(?:\\.|[^"\\])*"')
_PART_OF = ("part_of", "BFO:0000050")
_MOST_NAMED = 5

# The tags that matter here, with the number of words that each needs.
_WORDS = {"id": 1, "is_a": 1, "is_obsolete": 1, "relationship": 2}
_OPTIONAL = ("name", "alt_id", "disjoint_from", "intersection_of", "union_of", "equivalent_to")

# For each kind of line that can give no rule, what a note calls it, and what it adds.
_LEFT_OUT = {
    "gci": ("conditional link", "a link with gci_ qualifiers holds only in some cases, so it is no rule"),
    "part_of": ("part_of link", "give --part-of to follow them"),
    "disjoint_from": ("disjoint_from line", "give --disjoint to make them rules"),
    "no term": ("disjoint_from line", "the other term is obsolete or is not in this file"),
    "relationship": ("other relationship", "a rule comes only from is_a or part_of, not from {}"),
    "intersection_of": ("intersection_of line", "where you need one, add a rule such as `a <-> b and c`"),
    "union_of": ("union_of line", "where you need one, add a rule such as `a <-> b or c`"),
    "equivalent_to": ("equivalent_to line", "where you need one, add a rule such as `a <-> b`"),
    "owl-axioms": ("owl-axioms line", "these are the axioms that OBO itself cannot state"),
}


class _Line(NamedTuple):
    tag: str
    words: list[str]
    number: int
    is_conditional: bool = False


@dataclass
class _Term:
    place: Place
    lines: list[_Line] = field(default_factory=list)

    def values(self, tag: str) -> list[str]:
        return [" ".join(line.words) for line in self.lines if line.tag == tag]

    @property
    def is_obsolete(self) -> bool:
        return any(value.lower() == "true" for value in self.values("is_obsolete"))


def is_obo(source: Source) -> bool:
    return any(map(_OPENING.match, source.lines))


def read_obo(hierarchy: Hierarchy, part_of: bool, disjoint: bool) -> None:
    left_out: dict[str, list[_Line]] = defaultdict(list)
    every = _terms(hierarchy.source, left_out["owl-axioms"])
    terms = {name: term for name, term in every.items() if not term.is_obsolete}
    for name, term in terms.items():
        hierarchy.add(name, term.place)
        if descriptions := term.values("name"):
            hierarchy.descriptions[name] = descriptions[-1]
    hierarchy.aliases = _aliases(hierarchy, terms)
    followed = ("is_a", "part_of") if part_of else ("is_a",)
    exclusions = []
    for name, term in terms.items():
        for line in sorted(term.lines, key=lambda line: line.tag != "is_a"):
            kind, other = _kind(line), hierarchy.aliases.get(line.words[-1], line.words[-1])
            if kind in followed and other in every and other not in terms:
                hierarchy.warn(term.place, f"the parent {format_name(other)} is obsolete, and is left out")
            elif kind in followed:
                if other not in hierarchy.parents:
                    hierarchy.warn(term.place, f"the parent {format_name(other)} has no [Term]; it becomes a label too")
                hierarchy.link(name, other, term.place)
            elif kind == "disjoint_from" and disjoint:
                exclusions.append((name, other, line))
            elif kind in _LEFT_OUT:
                left_out[kind].append(line)
    for name, other, line in exclusions:
        if other in hierarchy.parents:
            hierarchy.disjoint.setdefault((name, other), Place(line.number))
        else:
            left_out["no term"].append(line)
    for kind, (noun, reason) in _LEFT_OUT.items():
        if lines := left_out[kind]:
            relations = abridged(list(dict.fromkeys(format_name(line.words[0]) for line in lines)), _MOST_NAMED)
            where = f"{'the first ' if len(lines) > 1 else ''}at line {min(line.number for line in lines)}"
            hierarchy.note(f"left out {counted(len(lines), noun)}, {where}; {reason.format(relations)}")


def _kind(line: _Line) -> str:
    if line.is_conditional:
        return "gci"
    return "part_of" if line.tag == "relationship" and line.words[0] in _PART_OF else line.tag


def _aliases(hierarchy: Hierarchy, terms: dict[str, _Term]) -> dict[str, str]:
    """An id that is a term in its own right stays one."""
    owners: dict[str, dict[str, None]] = defaultdict(dict)
    for name, term in terms.items():
        for alias in term.values("alt_id"):
            if alias not in terms:
                owners[alias][name] = None
    for alias, (first, *others) in owners.items():
        if others:
            message = f"{format_name(alias)} is an alt_id of {format_name(first)} too, so it stands for neither term"
            hierarchy.warn(terms[others[0]].place, message)
    return {alias: first for alias, (first, *others) in owners.items() if not others}


def _terms(source: Source, axioms: list[_Line]) -> dict[str, _Term]:
    """Stanzas with the same id add up. The header's `owl-axioms` lines go to `axioms`."""
    stanzas: dict[int, list[_Line]] = {}
    lines: list[_Line] | None = None
    errors = []
    for number, text in _content(source):
        tag, colon, value = text.partition(":")
        tag = tag.rstrip().lower()
        if stanza := _STANZA.fullmatch(text):
            lines = stanzas.setdefault(number, []) if stanza[1].lower() == "term" else None
        elif tag == "owl-axioms":
            axioms.append(_Line(tag, [tag], number))
        elif lines is not None and (not colon or tag in _WORDS or tag in _OPTIONAL):
            line = _line(tag, value, number)
            if not colon or len(line.words) < _WORDS.get(tag, 0):
                shape = "relationship: type id" if tag == "relationship" else "tag: value"
                errors.append(source.at(number, 1, f"expected `{shape}`"))
            elif line.words:
                lines.append(line)
    terms: dict[str, _Term] = {}
    for start, lines in stanzas.items():
        ids = [line for line in lines if line.tag == "id"]
        errors += [
            source.at(line.number, 1, "this term already has an id; is a [Term] line missing?") for line in ids[1:]
        ]
        if ids:
            terms.setdefault(ids[0].words[0], _Term(Place(ids[0].number))).lines.extend(lines)
        else:
            errors.append(source.at(start, 1, "this term has no id"))
    raise_if_any(errors)
    return terms


def _content(source: Source) -> Iterator[tuple[int, str]]:
    return ((number, text) for number, text in enumerate(map(tidy, source.lines), 1) if text[:1] not in ("", "!"))


def _line(tag: str, value: str, number: int) -> _Line:
    if tag == "name":
        return _Line(tag, _NAME_END.sub("", value).split(), number)
    found = _VALUE.match(value)
    assert found  # Every part is optional.
    is_conditional = "gci_" in _QUOTED.sub("", found[2] or "")
    return _Line(tag, found[1].split()[: _WORDS.get(tag, 1)], number, is_conditional)
