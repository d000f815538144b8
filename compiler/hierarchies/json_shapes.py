"""The known shapes of a hierarchy in JSON: records with a field of links, names as keys, and lists of rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..frontend.json_files import read_json
from ..frontend.source import Source
from .graph import Hierarchy, Place, tidy
from .headings import ANY, CHILD, GROUP, ID, LABEL, LIKE_PARENT, NAME, PARENT, PATH, is_heading, plain
from .layouts.outlines import Node, Outline
from .table import ITEM_BREAK, Choice, Row, Table

_FENCE = re.compile(r"^```\w*", re.MULTILINE)
# Comments are not JSON, and are reported as such.
_OPENING = re.compile(r"""(?:\s*+(?:```|//|/\*|# ).*)*+\s*(?:\[\s*(?:["\[{]|\]\s*$)|\{\s*(?:"|\}\s*$))""")
_PART = re.compile(r"(?:has)?parts?")
_ANCESTORS = re.compile(r"ancestors?|path|breadcrumbs?")
_WRAPPER = re.compile(r".*(?:hierarchy|taxonomy).*|tree|labels|categories|data|meta(?:data)?|info")
# For the key that a record stands under, which may be its id.
_KEY = "key"
# If each record had fields of its own, a table of them all would be quadratic.
_MOST_FIELDS = 100


class _Item(NamedTuple):
    place: Place
    value: Any
    # What it stands under, if it is in an object.
    key: str | None = None


def is_json(source: Source) -> bool:
    return bool(_OPENING.match(source.text))


def parse_json(source: Source) -> Any:
    """JSON Lines become a list."""
    text = _FENCE.sub("", source.text)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if len(lines) > 1 and all(line[0] + line[-1] == "{}" for line in lines):
        text = "[" + re.sub(r"\}(\s*\n\s*)\{", r"},\1{", text) + "]"
    if (value := read_json(replace(source, text=text))) is None:
        raise source.error("this JSON is nested too deeply, or holds too long a number, to be read")
    return value


def json_table(source: Source, document: Any, choice: Choice, part_of: bool) -> Table:
    top = _Item(Place(0), document)
    if isinstance(document, dict) and len(document) == 1 and is_heading(next(iter(document)), _WRAPPER):
        top = _inside(top)[0]
    named = {plain(field) for field in (choice.child, choice.parent) if field}

    def is_named(field: str, record: dict[str, Any]) -> bool:
        return plain(field) in named and (isinstance(record[field], dict | list) or named <= set(map(plain, record)))

    def is_link(field: str, record: dict[str, Any]) -> bool:
        return is_heading(field, PARENT, LIKE_PARENT, CHILD) or _recurs(field, record)

    def is_id(field: str, record: dict[str, Any]) -> bool:
        return is_heading(field, ID, NAME) and not isinstance(record[field], dict | list)

    for wanted in (
        # Alone, --parent may be the field that names nested records.
        *([is_named, is_link] if choice.child else [is_link, is_named] if choice.parent else [is_link]),
        lambda field, _: is_heading(field, PATH),
        is_id,
    ):
        if len(found := dict(_collections([top], "", wanted))) > 1:
            first, second, *_ = found
            raise source.error(f"both {first} and {second} hold records; keep only the hierarchy, as with `jq {first}`")
        for path, records in found.items():
            table = _of_records(source, records, choice, part_of)
            table.others = [_table(each) for other, each in _collections([top], "", is_id) if other != path]
            return table
    items = _inside(top)
    if isinstance(top.value, dict):
        return _of_mapping(source, items, choice)
    if any(isinstance(item.value, dict) for item in items):
        return _table(items)
    return Table([Row(item.place, [_text(cell.value) for cell in _inside(item) or [item]]) for item in items])


def _inside(item: _Item) -> list[_Item]:
    pointer, value = item.place.pointer, item.value
    if isinstance(value, dict):
        return [_Item(Place(0, 1, f"{pointer}.{key}"), each, key) for key, each in value.items()]
    items = value if isinstance(value, list) else []
    return [_Item(Place(0, 1, f"{pointer}[{at}]"), each) for at, each in enumerate(items)]


def _members(item: _Item, is_index: bool) -> list[_Item]:
    """The records of an object that holds each under its id, the items of a list, or else the value itself."""
    if is_index:
        return [_Item(place, {_KEY: key} | value) for place, value, key in _inside(item)]
    return _inside(item) if isinstance(item.value, list) else [item]


def _holds_objects(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())


def _recurs(field: str, record: dict[str, Any]) -> bool:
    """A field such as `items` holds children only if one of them has it too."""
    inner = record[field] if isinstance(record[field], list) and is_heading(field, GROUP) else []
    return any(isinstance(each, dict) and field in each for each in inner)


def _collections(items: list[_Item], path: str, wanted: Callable[..., bool]) -> Iterator[tuple[str, list[_Item]]]:
    """The outermost records that have a wanted field, by their path. What they hold is not searched."""

    def links(value: Any) -> list[Any]:
        return [value[field] for field in value if wanted(field, value)] if isinstance(value, dict) else []

    def is_record(value: Any) -> bool:
        """A key that is a label may be `children` too, but then no plain value, such as an id, stands beside it."""
        if not (found := links(value)):
            return False
        has_objects = any(isinstance(each, dict) for link in found if isinstance(link, list) for each in link)
        return has_objects or len(found) == len(value) or any(isinstance(each, str | int) for each in value.values())

    records, is_found = [], False
    for item in items:
        values = list(item.value.values()) if _holds_objects(item.value) else []
        is_index = sum(map(bool, map(links, values))) > max(1, len(values) / 2)
        is_index |= any(map(is_record, values)) and not any(is_heading(key, _WRAPPER) for key in item.value)
        records += (members := _members(item, is_index))
        may_link = isinstance(item.value, list) or any(
            isinstance(link, dict | list) for each in members for link in links(each.value)
        )
        is_found |= is_index or (may_link and any(is_record(each.value) for each in members))
    if is_found:
        yield path or ".", records
        return
    fields = defaultdict(list)
    for inner in (inner for record in records for inner in _inside(record) if isinstance(inner.value, dict | list)):
        fields[inner.key or "[]"].append(inner)
    for field, inner_items in fields.items():
        yield from _collections(inner_items, f"{path}.{field}", wanted)


def _table(records: list[_Item]) -> Table:
    objects = [(place, value if isinstance(value, dict) else {}) for place, value, _ in records]
    fields = [field for field, _ in Counter(field for _, value in objects for field in value).most_common(_MOST_FIELDS)]
    rows = [Row(place, [_text(value.get(field)) for field in fields]) for place, value in objects]
    return Table(rows, Row(Place(0), fields), is_json=True)


def _of_records(source: Source, tops: list[_Item], choice: Choice, part_of: bool) -> Table:
    """A table of the records, or an outline if some stand inside others."""
    given = [inner for top in tops for inner in _inside(top) if inner.key == choice.child] if choice.child else []
    nesting = choice.child if any(isinstance(inner.value, dict | list) for inner in given) else None
    found: list[tuple[_Item, int | None]] = []
    followed: set[str] = set()
    others: list[_Item] = []
    waiting: list[tuple[_Item, int | None]] = [(top, None) for top in reversed(tops)]
    while waiting:
        found.append(waiting.pop())
        record = found[-1][0]
        for inner in reversed(_inside(record) if isinstance(record.value, dict) else []):
            field = inner.key or ""
            is_child = field == nesting if nesting else is_heading(field, CHILD) or _recurs(field, record.value)
            if isinstance(inner.value, dict | list) and (is_child or field in followed or is_heading(field, _PART)):
                followed.add(field)
                parent = len(found) - 1 if part_of or not is_heading(field, _PART) else None
                waiting += [(member, parent) for member in reversed(_members(inner, _holds_objects(inner.value)))]
            elif isinstance(inner.value, list) and not choice.child:
                others.append(inner)
    for inner in others:
        _refuse_records(source, inner, followed)
    objects = [(item, parent) for item, parent in found if isinstance(item.value, dict)]
    is_nested = any(parent is not None for _, parent in objects) or (len(tops) == 1 and bool(followed))
    if not is_nested or (choice.child and not nesting):
        return _table([item for item, _ in objects] if is_nested else tops)

    table = _table([record for record, _ in found])
    asked = table.position(choice.parent)
    named = [column for kind in (ID, NAME, LABEL) for column in table.headed(kind)]
    columns = sorted(named, key=lambda column: table.header.cell(column) == _KEY) if asked is None else [asked]
    rows = table.rows[len(tops) == 1 :] or table.rows  # A lone top may lack the id that the others have.
    key = min(columns, key=lambda column: sum(not row.cell(column) for row in rows), default=None)
    if key is None:
        raise source.error("found no id or name in these records; give the field that names them with --parent")
    names, nodes = table.names_for(key), []
    for (record, parent), row in zip(found, table.rows, strict=True):
        name = row.cell(key) or row.cell(names) if isinstance(record.value, dict) else _text(record.value)
        nodes.append(Node(name, parent, row.place, row.cell(names)))
    by_id = key in table.headed(ID) and table.header.cell(key) != _KEY
    by_id |= all(re.fullmatch(r"\S*\d\S*", node.name) for node in nodes)
    parts = min((field for field in followed if is_heading(field, _PART) and not part_of), default="")
    rows = table.rows if nodes[0].name else rows  # Without a name, it only holds the others.
    return Outline(rows, table.header, nodes=nodes, by_id=by_id, unlinked=parts, key=table.option(key))


def _refuse_records(source: Source, item: _Item, followed: set[str]) -> None:
    """A list that is not read as children must not hold records of the hierarchy."""
    fields = {field for each in item.value if isinstance(each, dict) for field in each}
    is_group = followed and is_heading(item.key, GROUP) and any(is_heading(field, ID, NAME) for field in fields)
    is_group = is_group or (followed and item.key == "items" and item.value and not fields)
    is_linked = fields & followed or any(is_heading(field, PARENT) for field in fields)
    if is_group or (is_linked and not is_heading(item.key, PARENT, LIKE_PARENT, _ANCESTORS)):
        advice = "rename this field to `children`, or name the only fields to read with --child and --parent"
        raise Hierarchy(source).error(item.place, f"these records would be left out; {advice}")


def _of_mapping(source: Source, items: list[_Item], choice: Choice) -> Table:
    """Keys are names. Above plain values they make a table of two columns, and above further objects an outline."""
    table = Table([Row(place, [_text(key), _text(value)]) for place, value, key in items])
    if not any(isinstance(item.value, dict | list) for item in items):
        return table
    nodes: list[Node] = []
    waiting: list[tuple[_Item, int | None]] = [(item, None) for item in reversed(items)]
    while waiting:
        item, parent = waiting.pop()
        is_plain = not isinstance(item.value, dict | list)
        if isinstance(item.value, list) if item.key is None else is_plain and item.value not in (None, ""):
            expected = "lists of names, or records whose fields --child and --parent name"
            raise Hierarchy(source).error(item.place, f"found no hierarchy; expected {expected}")
        if is_plain or item.key is not None:
            nodes.append(Node(_text(item.key or item.value), parent, item.place))
            parent = len(nodes) - 1
        waiting += [(inner, parent) for inner in reversed(_inside(item))]
    if any(isinstance(each.value, dict) for item in items for each in _members(item, False)):
        return Outline([Row(node.place, []) for node in nodes], nodes=nodes)
    # The lists hold children if no name is in two of them, unless the keys only count the rows.
    is_tree = len(table.values(1)) == len(nodes) - len(items) > sum(map(bool, table.cells(1)))
    if len(items) == 1:  # A lone key such as `classes` holds a plain list of labels.
        is_tree = not is_heading(table.cells(0)[0], ANY, re.compile(".*names|tags"))
    is_tree &= not table.is_numeric(0) or table.is_numeric(1)
    is_upright = choice.layout == "children" or (is_tree and not choice.layout)
    return Table(table.rows, Row(Place(0), ["parent", "children"])) if is_upright else table


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ITEM_BREAK.join(text for item in value if not isinstance(item, list) and (text := _text(item)))
    if isinstance(value, dict):  # A reference to a record, or a name in several languages.
        keys = [key for kind in (ID, NAME, re.compile("en.{0,2}")) for key in value if is_heading(key, kind)]
        return next((_text(value[key]) for key in keys if not isinstance(value[key], dict | list)), "")
    if isinstance(value, float) and value.is_integer():  # As pandas writes ids in a column with gaps.
        return str(int(value))
    return "" if value is None or isinstance(value, bool) else tidy(str(value).encode(errors="replace").decode())
