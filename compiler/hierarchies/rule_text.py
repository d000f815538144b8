"""The lines of the rule file. Names and comments go through `spelling`, so none can leave its line."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...runtime.stored.format_rules import format_name, format_statement, in_quotes
from ...runtime.stored.rules import Labels, Statement, literal_of
from ...runtime.text import printable

_WIDTH = 100


def label_lines(names: Sequence[str]) -> Iterator[str]:
    uses, seen = Counter(names), set()
    line = "labels"
    for name in names:
        # A name may repeat only in quotes, and starts no line, since a line that repeats another is skipped.
        spelled = in_quotes(name) if uses[name] > 1 else format_name(name)
        if len(line) + len(spelled) >= _WIDTH and line != "labels" and name not in seen:
            yield line
            line = "labels"
        line += f" {spelled}"
        seen.add(name)
    yield line


def link_line(child: int, parent: int, labels: Labels, descriptions: dict[int, str]) -> str:
    rule = format_statement(Statement(0, 0, (literal_of(parent),), (literal_of(child),)), labels)
    if child not in descriptions and parent not in descriptions:
        return rule
    parent_text, child_text = (descriptions.get(label, labels.name(label)) for label in (parent, child))
    return f"{rule}  # {printable(parent_text)} :- {printable(child_text)}"


def disjoint_line(pair: tuple[int, int], labels: Labels) -> str:
    return format_statement(Statement(0, 0, tuple(literal_of(label, negated=True) for label in pair)), labels)


def group_line(statement: Statement, parent: int | None, labels: Labels) -> str:
    where = "top-level labels" if parent is None else f"children of {format_name(labels.name(parent))}"
    return f"{format_statement(statement, labels)}  # {where}"
