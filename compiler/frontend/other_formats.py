"""Refuses ontologies, XML and YAML by name, before their lines can be misread as labels or as a hierarchy."""

import re
from typing import Literal

from .source import Source

Role = Literal["rules", "hierarchy", "labels"]

_SAMPLE_LINES = 200
# RDF/XML and OWL/XML; Turtle and N-Triples; the functional and Manchester syntaxes.
_ONTOLOGY = re.compile(
    r"\s*(?:(?:<[?!].*?)?<(?:rdf:RDF|Ontology)\s|(?:(?i:@?prefix:?|@?base)|Ontology:)\s+(?:[\w.-]*:\s*)?<\w+:"
    r"|(?:<\w+:[^\s>]+>[ \t]+){2}[^\n]+\.\n|(?:Prefix|Ontology)\s*\(\s*(?:[\w.-]*:\s*=\s*<|<\w+:|\w+\s*\())",
    re.DOTALL,
)
_XML = re.compile(r"\s*(?:<\?xml |<([\w:.-]+)[\s>].*</\1>\s*$)", re.DOTALL)
_KEY = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s:"'][^:\n]*):(?=\s)"""
# What no list of names or rule file holds: a document's start, nested keys or items, or a list in brackets.
_NESTED_YAML = re.compile(
    rf"\A(?:---|%YAML)|^(?P<indent> *){_KEY} *\n(?: *- |(?P=indent) +{_KEY})"
    rf"|^(?P<item> *)- {_KEY}.*\n(?P=item)  (?!- ){_KEY}|^[a-z_]+: +\[(?:.*,|\s*$)",
    re.MULTILINE,
)
# A line that is neither a key nor an item, where YAML has none. An outline whose headings end in colons has them.
_NOT_YAML = re.compile(rf"^(?! |\t|-|\.\.\.|%YAML|{_KEY}).|: *\n +(?![ \[{{]|- |{_KEY}).", re.MULTILINE)


def refuse_other_formats(source: Source, role: Role) -> None:
    lines = [text.rstrip() + "\n" for text in source.lines[:_SAMPLE_LINES] if text.strip()[:1] not in ("", "#")]
    start, as_table = "".join(lines), "export its links as a CSV with the header child,parent"
    if _ONTOLOGY.match(start):
        kind, advice = "OWL or RDF", f"run `robot convert -i FILE -o terms.obo --check false`, or for SKOS {as_table}"
    elif _XML.match(source.text):
        kind, advice = "XML", as_table
    elif _is_yaml(start, source.name, role):
        kind, advice = "YAML", "convert a hierarchy to JSON with `yq -o json FILE`"
    else:
        return
    advice = "list the names one a line" if role == "labels" else f"{advice}, and give the result to `shieldc import`"
    raise source.error(f"this is {kind}, which shieldc does not read; {advice}")


def _is_yaml(text: str, name: str, role: Role) -> bool:
    if not re.match(rf"\s*(?:-|%|{_KEY})", text) or _NOT_YAML.search(text):
        return False
    # Flat keys may be named rules or names with colons, and bare items an outline, so there the suffix decides.
    is_list = all(line.lstrip().startswith("- ") for line in text.splitlines())
    has_suffix = name.lower().endswith((".yaml", ".yml")) and role != "rules"
    return has_suffix or (is_list and role != "hierarchy") or bool(_NESTED_YAML.search(text))
