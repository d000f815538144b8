"""The lines of the rule file. Names and comments go through `spelling`, so none can leave its line."""

from collections.abc import Iterator, Sequence

from ....runtime.stored.rules import Labels, Statement, literal_of
from ...spelling import printable, spell_name, spell_statement

_WIDTH = 100


def label_lines(names: Sequence[str]) -> Iterator[str]:
    line = "labels"
    for spelled in map(spell_name, names):
        if len(line) + len(spelled) >= _WIDTH and line != "labels":
            yield line
            line = "labels"
        line += f" {spelled}"
    yield line


def link_line(child: int, parent: int, labels: Labels, descriptions: dict[int, str]) -> str:
    rule = spell_statement(Statement(0, 0, (literal_of(parent),), (literal_of(child),)), labels)
    if child not in descriptions and parent not in descriptions:
        return rule
    parent_text, child_text = (descriptions.get(label, labels.name(label)) for label in (parent, child))
    return f"{rule}  # {printable(parent_text)} :- {printable(child_text)}"


def group_line(statement: Statement, parent: int | None, labels: Labels) -> str:
    where = "top-level labels" if parent is None else f"children of {spell_name(labels.name(parent))}"
    return f"{spell_statement(statement, labels)}  # {where}"
