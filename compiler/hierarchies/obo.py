"""Reads the terms of an OBO ontology."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ...runtime.stored.format_rules import format_name
from ...runtime.text import abridged, counted
from ..frontend.source import Source
from ..support.diagnostics import raise_if_any
from .graph import Hierarchy, Place, Record, tidy

_OPENING = re.compile(r"\s*(?:\[term\]\s*(?:!.*)?$|format-version\s*:)", re.IGNORECASE)
_STANZA = re.compile(r"\[ ?(\w+) ?\](?: ?!.*)?")
# What comes before any {qualifiers} and ! comment, and the qualifiers.
_VALUE = re.compile(r'((?:\\.|[^{!])*)(\{(?:"(?:\\.|[^"\\])*"|[^}])*)?')
_NAME_END = re.compile(r"(?<!\\)!.*| \{\w+ ?=.*")
_QUALIFIER = re.compile(r'(\w+) ?= ?(?:"((?:\\.|[^"\\])*)"|(\w+))')
_PART_OF = ("part_of", "BFO:0000050")
_MOST_NAMED = 5

# The tags that matter here, with the number of words that each needs.
_WORDS = {"id": 1, "is_a": 1, "is_obsolete": 1, "relationship": 2}
_OPTIONAL = ("name", "alt_id", "disjoint_from", "intersection_of", "union_of", "equivalent_to")

# For each kind of line that can give no rule, what a note calls it, and what it adds.
_LEFT_OUT = {
    "gci": ("conditional link", "a link with gci_ qualifiers holds only in some cases, so it is no rule"),
    "optional": ("optional link", "with all_only, or a cardinality that allows 0, there need be no such parent"),
    "part_of": ("part_of link", "give --part-of to follow them"),
    "disjoint_from": ("disjoint_from line", "give --disjoint to make them rules"),
    "no term": ("disjoint_from line", "the other term is obsolete or is not in this file"),
    "relationship": ("other relationship", "a rule comes only from is_a or part_of, not from {}"),
    "intersection_of": ("intersection_of line", "where you need one, add a rule such as `a <-> b and c`"),
    "union_of": ("union_of line", "where you need one, add a rule such as `a <-> b or c`"),
    "equivalent_to": ("equivalent_to line", "where you need one, add a rule such as `a <-> b`"),
    "owl-axioms": ("owl-axioms line", "these are the axioms that OBO itself cannot state"),
}


class Line(NamedTuple):
    tag: str
    words: list[str]
    place: Place
    qualifiers: Mapping[str, str] = {}


# The lines of each term, by its id. The first is its `id` line. Those of the header have the id "".
Terms = dict[str, list[Line]]


def is_obo(source: Source) -> bool:
    return any(map(_OPENING.match, source.lines))


def obo_terms(source: Source) -> Terms:
    """Stanzas with the same id add up."""
    terms: Terms = defaultdict(list)
    stanzas: dict[int, list[Line]] = {}
    lines: list[Line] | None = None
    errors = []
    for number, text in enumerate(map(tidy, source.lines), 1):
        tag, colon, value = text.partition(":")
        tag = tag.rstrip().lower()
        if stanza := _STANZA.fullmatch(text):
            lines = stanzas.setdefault(number, []) if stanza[1].lower() == "term" else None
        elif tag == "owl-axioms":
            terms[""].append(Line(tag, [tag], Place(number)))
        elif lines is not None and text[:1] not in ("", "!") and (not colon or tag in _WORDS or tag in _OPTIONAL):
            line = _line(tag, value, Place(number))
            if not colon or len(line.words) < _WORDS.get(tag, 0):
                shape = "relationship: type id" if tag == "relationship" else "tag: value"
                errors.append(source.at(number, 1, f"expected `{shape}`"))
            elif tag == "id" and lines and lines[0].tag == "id":
                errors.append(source.at(number, 1, "this term already has an id; is a [Term] line missing?"))
            elif line.words:
                lines.insert(0 if tag == "id" else len(lines), line)
    for start, lines in stanzas.items():
        if lines and lines[0].tag == "id":
            terms[lines[0].words[0]] += lines
        else:
            errors.append(source.at(start, 1, "this term has no id"))
    raise_if_any(errors)
    return terms


def _line(tag: str, value: str, place: Place) -> Line:
    if tag == "name":
        return Line(tag, _NAME_END.sub("", value).split(), place)
    found = _VALUE.match(value)
    assert found  # Every part is optional.
    qualifiers = {name: quoted or bare for name, quoted, bare in _QUALIFIER.findall(found[2] or "")}
    return Line(tag, found[1].split()[: _WORDS.get(tag, 1)], place, qualifiers)


def add_terms(hierarchy: Hierarchy, every: Terms, part_of: bool, disjoint: bool) -> None:
    """Obsolete terms are skipped, and each kind of line that gives no rule gets a note."""
    left_out = defaultdict(list, {"owl-axioms": every.pop("", [])})
    terms = {name: lines for name, lines in every.items() if "true" not in map(str.lower, _texts(lines, "is_obsolete"))}
    for name, lines in terms.items():
        hierarchy.add(name, lines[0].place, description=["", *_texts(lines, "name")][-1])
    hierarchy.aliases |= _aliases(hierarchy, terms)
    followed = ("is_a", "part_of") if part_of else ("is_a",)
    for name, (first, *lines) in terms.items():
        for line in sorted(lines, key=lambda line: line.tag != "is_a"):
            kind, other = _kind(line), hierarchy.aliases.get(line.words[-1], line.words[-1])
            if kind in followed and other in every and other not in terms:
                hierarchy.warn(first.place, f"the parent {format_name(other)} is obsolete, and is left out")
            elif kind in followed:
                if other not in hierarchy.parents:
                    hierarchy.warn(first.place, f"the parent {format_name(other)} has no [Term]; it becomes a label")
                hierarchy.add(name, first.place, [other])
            elif kind == "disjoint_from" and disjoint and other in hierarchy.parents:
                hierarchy.disjoint.setdefault((name, other), line.place)
            else:
                left_out["no term" if kind == "disjoint_from" and disjoint else kind].append(line)
    hierarchy.check(Record(lines[0].place, _texts(lines, "is_a")) for lines in terms.values())
    for kind, (noun, reason) in _LEFT_OUT.items():
        if lines := left_out[kind]:
            relations = abridged(list(dict.fromkeys(format_name(line.words[0]) for line in lines)), _MOST_NAMED)
            place = min(line.place for line in lines)
            where = f"{'the first ' if len(lines) > 1 else ''}at {place.pointer or f'line {place.line}'}"
            message = f"left out {counted(len(lines), noun)}, {where}; {reason.format(relations)}"
            hierarchy.warn(Place(0), message, "note")


def _texts(lines: list[Line], kind: str) -> list[str]:
    return [" ".join(line.words) for line in lines if line.tag == kind and _kind(line) == kind]


def _kind(line: Line) -> str:
    given = line.qualifiers
    fewest = given.get("cardinality") or given.get("minCardinality") or ("0" if "maxCardinality" in given else "")
    if any(name.startswith("gci_") for name in given):
        return "gci"
    if fewest == "0" or (given.get("all_only") == "true" and given.get("all_some") != "true" and not fewest):
        return "optional"
    return "part_of" if line.tag == "relationship" and line.words[0] in _PART_OF else line.tag


def _aliases(hierarchy: Hierarchy, terms: Terms) -> dict[str, str]:
    """The term of each alt_id. An id that is a term in its own right stays one."""
    owners: dict[str, dict[str, None]] = defaultdict(dict)
    for name, lines in terms.items():
        for alias in _texts(lines, "alt_id"):
            if alias not in terms:
                owners[alias][name] = None
    for alias, (first, *others) in owners.items():
        if others:
            message = f"{format_name(alias)} is an alt_id of {format_name(first)} too, so it stands for neither term"
            hierarchy.warn(terms[others[0]][0].place, message)
    return {alias: first for alias, (first, *others) in owners.items() if not others}
