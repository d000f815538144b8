"""JSON as the layouts know it: lists of records become tables, and objects inside objects become outlines."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ..frontend.json_files import read_json
from ..frontend.source import Source
from ..support.delimited_text import Row
from .graph import Hierarchy, Place, tidy
from .headings import CHILD, ID, LIKE_PARENT, NAME, PARENT, hints_at
from .layouts import codes, outlines, pairs, paths
from .layouts.outlines import Node
from .reading import PAIRS, Choice, Reading, Support
from .table import ITEM_BREAK, Table

Record = dict[str, Any]

_FENCE = re.compile(r"^```\w*", re.MULTILINE)
# Comments are not JSON, and are reported as such.
_OPENING = re.compile(r"""(?:\s*+(?:```|//|/\*|# ).*)*+\s*(?:\[\s*(?:["\[{]|\]\s*$)|\{\s*(?:"|\}\s*$))""")
_PART = re.compile(r"(?:has)?parts?")
# The JSON reader keeps no positions.
_NOWHERE = Place(0)
# For the key that a record stands under, which may be its id.
_KEY = "key"
# If each record had fields of its own, a table of them all would be quadratic.
_MOST_FIELDS = 100


def is_json(source: Source) -> bool:
    return bool(_OPENING.match(source.text))


class Document:
    def __init__(self, source: Source, part_of: bool) -> None:
        source = replace(source, text=_FENCE.sub("", source.text))
        lines = [line.strip() for line in source.lines if line.strip()]
        if len(lines) > 1 and all(line[0] + line[-1] == "{}" for line in lines):  # JSON Lines.
            source = replace(source, text="[" + re.sub(r"\}(\s*[\r\n]\s*)\{", r"},\1{", source.text) + "]")
        self._value = read_json(source)
        if self._value is None:
            raise source.error("this JSON is nested too deeply, or holds too long a number, to be read")
        self._part_of = part_of
        # Every object, by the field that it stands in.
        self._records: dict[str, list[Record]] = defaultdict(list)
        waiting: list[tuple[str, Any]] = [("", self._value)]
        while waiting:
            field, value = waiting.pop()
            if isinstance(value, list):
                waiting += [(field, item) for item in reversed(value)]
            elif _is_index(value):
                waiting += [(field, {_KEY: key} | record) for key, record in reversed(value.items())]
            elif isinstance(value, dict):
                self._records[field].append(value)
                waiting += reversed(value.items())

    def tables(self) -> Iterator[Table]:
        inner = self._unwrapped()
        if isinstance(inner, list) and inner and not any(isinstance(item, dict) for item in inner):
            yield Table(
                [_row(item if isinstance(item, list) else [item]) for item in inner if _text(item)] or [_row([""])]
            )
        elif not isinstance(inner, dict) or not _is_mapping(inner):
            for records in self._records.values():
                uses = Counter(field for record in records for field in record)
                common = dict(uses.most_common(_MOST_FIELDS))
                fields = [field for field in uses if field in common]
                if len(fields) > 1 and (
                    len(records) > 1 or any(hints_at(kind, field) for kind in (CHILD, PARENT) for field in fields)
                ):
                    yield Table([_row([record.get(field) for field in fields]) for record in records], "", _row(fields))

    def readings(self, choice: Choice) -> Iterator[Reading]:
        """Those that no table gives."""
        inner = self._unwrapped()
        if fields := self._nesting_fields(choice):
            yield from self._nested(fields, choice)
        elif isinstance(inner, dict) and _is_mapping(inner):
            yield from _mapping(inner, choice)

    def _unwrapped(self) -> Any:
        """Without an outer object that only says what it holds, such as {"hierarchy": ...}."""
        value = self._value
        if (
            isinstance(value, dict)
            and len(value) == 1
            and re.search("hierarchy|taxonomy|^tree$|^labels$", next(iter(value)))
        ):
            return next(iter(value.values()))
        return value

    def _nesting_fields(self, choice: Choice) -> list[str]:
        if choice.child in self._records:
            return [choice.child]
        recursive = [
            field
            for field, records in self._records.items()
            if any(isinstance(each.get(field), list) for each in records)
        ]
        upward = [
            field
            for field in recursive
            if hints_at(PARENT, field) or hints_at(LIKE_PARENT, field) or "ancestor" in field
        ]
        named = [field for field in self._records if hints_at(CHILD, field)]
        return [] if choice.child else named or [field for field in recursive if field not in upward]

    def _nested(self, fields: list[str], choice: Choice) -> Iterator[Reading]:
        inside = [record for field in fields for record in self._records[field]]
        keys = [key for key in inside[0] if key not in fields and all(_is_name(record.get(key)) for record in inside)]
        hinted = [key for kind in (ID, NAME) for key in keys if hints_at(kind, key)]
        texts = [key for key in keys if isinstance(inside[0][key], str | dict) and not hints_at(LIKE_PARENT, key)]
        parts = [field for field in self._records if hints_at(_PART, field)]
        for key in [key for key in keys if key == choice.parent] if choice.parent else hinted[:1] or texts:
            nodes = self._outline(
                fields + parts * self._part_of, parts, key, [each for each in hinted if hints_at(NAME, each)]
            )
            by_id = hints_at(ID, key) or all(re.fullmatch(r"\S*\d\S*", node.name) for node in nodes)
            for reading in outlines.readings(nodes, Choice("children", fields[0], key), choice, Support.STATED, by_id):
                has_parts = bool(parts) and not self._part_of
                yield reading._replace(build=partial(_note_parts, reading, parts[0])) if has_parts else reading

    def _outline(self, fields: list[str], parts: list[str], key: str, names: list[str]) -> list[Node]:
        nodes: list[Node] = []
        waiting: list[tuple[Any, int | None, bool]] = [(self._value, None, False)]
        while waiting:
            value, parent, is_label = waiting.pop()
            if isinstance(value, list):
                waiting += [(item, parent, is_label) for item in reversed(value)]
            elif _is_index(value):
                waiting += [({_KEY: name} | record, parent, is_label) for name, record in reversed(value.items())]
            elif isinstance(value, dict):
                if _is_name(value.get(key)) and (is_label or any(field in value for field in fields)):
                    description = next((_text(value.get(name)) for name in names if name != key), "")
                    nodes.append(Node(_text(value[key]), parent, _NOWHERE, description))
                    parent = len(nodes) - 1
                for field, inner in reversed(value.items()):
                    waiting.append((inner, parent if field in fields else None, field in fields or field in parts))
            elif is_label and _is_scalar(value):
                nodes.append(Node(_text(value), parent, _NOWHERE))
        return nodes


def _note_parts(reading: Reading, field: str, hierarchy: Hierarchy) -> None:
    reading.build(hierarchy)
    hierarchy.warn(_NOWHERE, f"what stands in `{field}` is linked to nothing; with --part-of, a part implies its whole")


def _mapping(value: Record, choice: Choice) -> Iterator[Reading]:
    """Keys are names: of parents, above a list or a further mapping, or of children."""
    nodes: list[Node] = []
    waiting: list[tuple[Any, int | None]] = [(value, None)]
    while waiting:
        inner, parent = waiting.pop()
        if isinstance(inner, dict | list):
            waiting += [(item, parent) for item in reversed(list(inner.items()) if isinstance(inner, dict) else inner)]
        elif isinstance(inner, tuple):
            nodes.append(Node(tidy(inner[0]), parent, _NOWHERE))
            waiting.append((inner[1], len(nodes) - 1))
        elif _text(inner):
            nodes.append(Node(_text(inner), parent, _NOWHERE))
    links = [(node.name, nodes[node.parent].name) for node in nodes if node.parent is not None]
    if any(node.parent is not None and nodes[node.parent].parent is not None for node in nodes) or any(
        isinstance(item, dict) for item in value.values()
    ):
        yield from outlines.readings(nodes, Choice("children", "1"), choice, Support.SHOWN, False)
        return
    table = Table([_row([key, item]) for key, item in value.items()])
    if value and not any(
        isinstance(item, list) for item in value.values()
    ):  # Codes with their names, or ids with their paths.
        yield from (*codes.readings(table, choice), *paths.readings(table, choice))
    is_tree = len(value) > 1 and len(dict(links)) == len(links) > len({parent for _, parent in links})
    for layout, columns in zip(PAIRS, (("1", "2"), ("2", "1")), strict=True):
        is_upright = layout == "parent-child"
        is_shown = (is_tree and is_upright) or pairs.is_like_a_tree(
            links if is_upright else [link[::-1] for link in links]
        )
        for reading in pairs.readings(table, Choice(layout, *columns)):
            asked = Choice("children" if is_upright and choice.layout == "children" else layout)
            yield Reading(asked, Support.SHOWN if is_shown else Support.POSSIBLE, reading.build)


def _is_index(value: Any) -> bool:
    """Whether it is an object of records, each under its id."""
    if not isinstance(value, dict) or len(value) < 2 or not all(isinstance(item, dict) for item in value.values()):
        return False
    kinds = (PARENT, LIKE_PARENT, CHILD, ID, NAME)
    return 2 * sum(any(hints_at(kind, field) for kind in kinds for field in item) for item in value.values()) > len(
        value
    )


def _is_mapping(value: Record) -> bool:
    """Whether its keys, at any depth, are names and not the fields of records."""
    waiting: list[Any] = [value]
    while waiting:
        inner = waiting.pop()
        if isinstance(inner, dict):
            if _is_index(inner) or any(
                hints_at(kind, key) and _is_scalar(inner[key]) for key in inner for kind in (ID, NAME, PARENT)
            ):
                return False
            waiting += inner.values()
        elif isinstance(inner, list):
            if any(isinstance(item, list) or (isinstance(item, dict) and len(item) > 1) for item in inner):
                return False
            waiting += inner
    return True


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)


def _is_name(value: Any) -> bool:
    return _is_scalar(value) or (isinstance(value, dict) and bool(_text(value)))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ITEM_BREAK.join(text for item in value if not isinstance(item, list) and (text := _text(item)))
    if isinstance(value, dict):  # A reference to a record, or a name in several languages.
        keys = [key for kind in (ID, NAME, re.compile("en.{0,2}")) for key in value if hints_at(kind, key)]
        return _text(value[keys[0]]) if keys and _is_scalar(value[keys[0]]) else ""
    if isinstance(value, float) and value.is_integer():  # As pandas writes ids in a column with gaps.
        return str(int(value))
    return tidy(str(value).encode(errors="replace").decode()) if _is_scalar(value) else ""


def _row(values: list[Any]) -> Row:
    cells = list(map(_text, values))
    return Row(0, cells, cells, "", False)
