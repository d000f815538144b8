"""Reads OBO Graph JSON into the terms that the same ontology has as an OBO file."""

import re
from collections import Counter
from typing import Any

from .graph import Hierarchy, Place, tidy
from .obo import Line, Terms

_OBO_IRI = re.compile(r"https?://purl\.obolibrary\.org/obo/([A-Za-z]\w*?)_(\w+)")


def is_obo_graph(document: Any) -> bool:
    return isinstance(document, dict) and "graphs" in document


def graph_terms(hierarchy: Hierarchy, document: Any) -> Terms:
    """The classes among the nodes are the terms. Only edges link them."""
    place = Place(0, 1, ".graphs")
    terms: Terms = {}
    try:
        nodes, edges = (_entries(document["graphs"], field) for field in ("nodes", "edges"))
        iris = {node.get("id") for _, node in nodes} | {edge.get(end) for _, edge in edges for end in ("sub", "obj")}
        uses = Counter(_short(iri) for iri in iris if iri)
        names = {iri: _short(iri) if uses[_short(iri)] == 1 or _OBO_IRI.match(iri) else iri for iri in iris if iri}
        others = {node.get("id") for _, node in nodes if node.get("type", "CLASS") != "CLASS"}
        for place, node in nodes:
            if node["id"] not in others:
                values = [("id", names[node["id"]]), ("name", node.get("lbl")), ("alt_id", node["id"])]
                values += [("alt_id", value) for name, value in _properties(node) if name == "hasAlternativeId"]
                values += [("is_obsolete", str((node.get("meta") or {}).get("deprecated")))]
                lines = [Line(tag, [tidy(text)], place) for tag, text in values if text]
                terms.setdefault(names[node["id"]], []).extend(lines)
        for place, edge in edges:
            child, relation, parent = names[edge["sub"]], _short(edge["pred"]), names[edge["obj"]]
            tag = "is_a" if relation in ("is_a", "subClassOf", "rdfs:subClassOf") else "relationship"
            if edge["sub"] not in others:
                line = Line(tag, [parent] if tag == "is_a" else [relation, parent], place, dict(_properties(edge)))
                terms.setdefault(child, [Line("id", [child], place)]).append(line)
    except (AttributeError, KeyError, TypeError):
        raise hierarchy.error(place, "expected `nodes` with an id, and `edges` with a sub, a pred and an obj") from None
    return terms


def _entries(graphs: Any, field: str) -> list[tuple[Place, Any]]:
    lists = [(f".graphs[{at}].{field}", graph.get(field, [])) for at, graph in enumerate(graphs)]
    return [(Place(0, 1, f"{pointer}[{at}]"), item) for pointer, items in lists for at, item in enumerate(items)]


def _properties(entry: Any) -> list[tuple[str, str]]:
    return [
        (_short(each["pred"]), each.get("val")) for each in (entry.get("meta") or {}).get("basicPropertyValues", [])
    ]


def _short(iri: str) -> str:
    """GO:1 for http://purl.obolibrary.org/obo/GO_1, and the last part of any other address."""
    found = _OBO_IRI.fullmatch(iri)
    return tidy(f"{found[1]}:{found[2]}" if found else re.sub(r"^\w+://.*[/#](?=.)", "", iri))
