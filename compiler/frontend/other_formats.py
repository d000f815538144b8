"""Text formats that shieldc does not read. Each is refused by name, before its lines can be misread."""

import re
from typing import Literal

from .source import Source

Role = Literal["rules", "hierarchy", "labels"]

_SAMPLE_LINES = 200
_ONTOLOGIES = {
    "RDF/XML": r"\s*<[?!r].*?<rdf:RDF\b|\s*<rdf:RDF\b",
    "OWL/XML": r"\s*(?:<[?!].*?)?<Ontology\s",
    "Turtle": r"\s*(?:(?i:@?prefix\s+[\w.-]*:|@?base\s)\s*<\w+:|(?:<\w+:[^\s>]+>[ \t]+){2}[^\n]+\.[ \t]*\n)",
    "functional syntax": r"\s*(?:Prefix\s*\(\s*[\w.-]*:\s*=\s*<|Ontology\s*\(\s*(?:<\w+:|\w+\s*\())",
    "Manchester syntax": r"\s*(?:Prefix:\s+[\w.-]*:|Ontology:)\s+<\w+:",
}
_XML = re.compile(r"<([\w:.-]+)[\s>].*</\1>", re.DOTALL)
_SDD = re.compile(r"(?:\s*c\b.*\n)*\s*sdd\s+[0-9]+\s*\n\s*[LTFD]\s+[0-9]")

_KEY = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s:"'][^:\n]*):(?=\s)"""
_YAML_LINE = re.compile(rf"[ \t]|- |-\n|---|\.\.\.|%YAML|{_KEY}")
# What no list of names, outline or rule file holds: a document's start, nested keys or items, or a list in brackets.
_YAML_NESTING = re.compile(
    rf"\A(?:---|%YAML)|^(?P<indent> *){_KEY} *\n(?: *- |(?P=indent) +{_KEY})"
    rf"|^(?P<item> *)- {_KEY}.*\n(?P=item)  (?!- ){_KEY}|^[a-z_]+: +\[(?:.*,|\s*$)",
    re.MULTILINE,
)
# An outline whose headings end in colons. As YAML, its plain lines would run together.
_OUTLINE = re.compile(rf": *\n +(?!- |[\[{{]|{_KEY})\S.*\n")

_WAYS = {
    "rules": "write the rules as plain text, one a line; for a hierarchy, run `yq -o json FILE` and `shieldc import`",
    "hierarchy": "convert it to JSON, as with `yq -o json FILE > hierarchy.json`",
    "labels": "list the names one a line, as with `yq '.KEY[]' FILE > labels.txt`, or '.[]' if they are under no key",
}


def refuse_other_formats(source: Source, role: Role) -> None:
    lines = [text.rstrip() + "\n" for text in source.lines[:_SAMPLE_LINES] if text.strip()[:1] not in ("", "#")]
    start = "".join(lines)
    syntax = next((name for name, opening in _ONTOLOGIES.items() if re.match(opening, start, re.DOTALL)), None)
    if syntax and "skos:broader" in source.text and "subClassOf" not in source.text:
        kind, advice = f"SKOS in {syntax}", _as_table("its skos:broader links", role)
    elif syntax:
        kind, advice = (
            f"OWL in {syntax}",
            "convert it to OBO, as with `robot convert -i FILE -o terms.obo --check false`",
        )
        advice += _then_import(role)
    elif start.lstrip().startswith("<?xml ") or _XML.fullmatch(source.text.strip()):
        kind, advice = "XML", _as_table("its links", role)
    elif _SDD.match(start):
        kind, advice = "an SDD", "give `shieldc compile` the DIMACS CNF file that it was built from"
    elif _is_yaml(lines, source.name, role):
        kind, advice = "YAML", _WAYS[role]
    else:
        return
    raise source.error(f"this is {kind}, which shieldc does not read; {advice}")


def _as_table(links: str, role: Role) -> str:
    if role == "labels":
        return "list the names one a line"
    return f"export {links} as a CSV with the header child,parent{_then_import(role)}"


def _then_import(role: Role) -> str:
    return "" if role == "hierarchy" else ", and give that to `shieldc import`, which writes the labels and the rules"


def _is_yaml(lines: list[str], name: str, role: Role) -> bool:
    text = "".join(lines)
    if not lines or not all(map(_YAML_LINE.match, lines)) or not re.match(rf"\s*(?:-|%|{_KEY})", text):
        return False
    # Flat keys may be named rules or names with colons, and bare items an outline, so there the suffix decides.
    if name.lower().endswith((".yaml", ".yml")) and (role != "rules" or text.startswith("- ")):
        return True
    if role != "hierarchy" and all(line.lstrip().startswith("- ") for line in lines):
        return True
    return bool(_YAML_NESTING.search(text)) and not _OUTLINE.search(text)
