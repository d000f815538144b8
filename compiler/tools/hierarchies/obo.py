"""An OBO ontology."""

import io
import re

import obonet

from ...diagnostics import raise_if_any
from ...frontend.source import Source
from ...spelling import spell_name
from .graph import Hierarchy, Place, tidy

_OPENING = re.compile(r"\s*(?:\[term\]\s*(?:!.*)?$|format-version\s*:)", re.IGNORECASE)
_STANZA = re.compile(r"\[ ?(\w+) ?\](?: ?!.*)?")
_COMMENT = re.compile(r"(?<!\\)!.*")
# The tags that matter here, with the number of words that each needs.
_WORDS = {"id": 1, "name": 0, "is_a": 1, "is_obsolete": 1, "relationship": 2}
_PART_OF = ("part_of", "BFO:0000050")


def is_obo(source: Source) -> bool:
    return any(map(_OPENING.match, source.lines))


def read_obo(hierarchy: Hierarchy, part_of: bool) -> None:
    text, places = _plain_terms(hierarchy.source)
    # A stream, since obonet would take a string for a path or a URL.
    graph = obonet.read_obo(io.StringIO(text), ignore_obsolete=False)
    obsolete = {term for term, tags in graph.nodes(data=True) if tags.get("is_obsolete", "").lower() == "true"}
    terms = [term for term in places if term not in obsolete]
    for term in terms:
        hierarchy.add(term, places[term])
        if name := graph.nodes[term].get("name"):
            hierarchy.descriptions[term] = name
    followed = ("is_a", *_PART_OF) if part_of else ("is_a",)
    for term, parent, relation in graph.out_edges(terms, keys=True):
        if relation not in followed:
            continue
        if parent in obsolete:
            hierarchy.warn(places[term], f"the parent {spell_name(parent)} is obsolete, and is left out")
            continue
        if parent not in hierarchy.parents:
            hierarchy.warn(places[term], f"the parent {spell_name(parent)} has no [Term]; it becomes a label too")
        hierarchy.link(term, parent, places[term])


def _plain_terms(source: Source) -> tuple[str, dict[str, Place]]:
    """The terms, laid out as obonet expects, and where each id stands.

    obonet reports faults without a line, and silently merges or drops terms where blank lines are missing or added.
    """
    kept = ["ontology: imported"]
    places: dict[str, Place] = {}
    errors = []
    without_id: set[int] = set()
    term_line = 0
    for number, written in enumerate(source.lines, 1):
        line = tidy(written)
        if stanza := _STANZA.fullmatch(line):
            term_line = number if stanza[1].lower() == "term" else 0
            if term_line:
                without_id.add(number)
                kept.append("\n[Term]")
        elif term_line and line and not line.startswith("!"):
            tag, colon, value = line.partition(":")
            tag = tag.rstrip().lower()
            if colon and tag not in _WORDS:
                continue
            words = _COMMENT.sub("", value).split()
            if not colon or len(words) < _WORDS[tag] or any(word.startswith("{") for word in words[: _WORDS[tag]]):
                shape = "relationship: type id" if tag == "relationship" else "tag: value"
                errors.append(source.at(number, 1, f"expected `{shape}`"))
            elif tag == "id" and term_line not in without_id:
                errors.append(source.at(number, 1, "this term already has an id; is a [Term] line missing?"))
            else:
                kept.append(f"{tag}: {' '.join(words[: _WORDS[tag] or None])}")
                if tag == "id":
                    without_id.remove(term_line)
                    places.setdefault(words[0], Place(number))
    raise_if_any(errors + [source.at(number, 1, "this term has no id") for number in without_id])
    return "\n".join(kept), places
