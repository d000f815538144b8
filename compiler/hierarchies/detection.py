"""Detects the layout of a table or of JSON. If it is unclear, the error has a command for each likely one."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from ...runtime.stored.format_rules import format_name
from ...runtime.text import abridged, counted, printable
from ..frontend.source import Source
from ..support.diagnostics import CompileError
from .graph import Hierarchy, Place, Record
from .headings import ID, NAME, PARENT, PATH
from .json_shapes import json_table
from .layouts import codes, levels, outlines, pairs, paths, rows
from .summary import sample_links
from .table import ENOUGH_LINKS, ITEM_BREAK, NEARLY_ALL, PAIRS, WHOLE_LINE, Choice, Layout, Reading, Table
from .text_tables import delimiters, split_lines, whole_lines

_MOST_OFFERED = 6
_MOST_HEADINGS = 12
_EXPECTED = (
    "expected a table or JSON records with parents or children, paths such as a/b or a > b, a column for each level, "
    "codes such as 1.2, an indented list, a Clus ARFF header or an OBO ontology. "
    "If a column or field has the links, name it with --child and --parent"
)

_Found = list[tuple[Table, Reading]]
# The number of roots, the options, and what they give.
_Offer = tuple[int, Choice, str]
_Attempt = tuple[tuple[Layout, ...], Callable[[Any, Choice], Iterator[Reading]], list[Table]]


class _Unclear(CompileError):
    advice = ""

    def __str__(self) -> str:
        return super().__str__() + self.advice


def read_by_layout(source: Source, document: Any, choice: Choice, part_of: bool, command: str) -> Hierarchy:
    """`document` is the file's JSON, if it is that. `command` is what the advice adds its options to."""
    detect = cache(partial(_detect, source, document, part_of))
    found = detect(choice)
    is_certain = any(reading.is_certain for _, reading in found)
    others = [] if found else detect(Choice())
    # Any two columns give pairs, so --layout alone does not override a file that is plainly something else.
    if found and not is_certain and choice in map(Choice, PAIRS) and found[-1][0].delimiter != "/":
        others = [each for each in detect(Choice()) if each[1].is_certain and each[1].choice.layout not in PAIRS]
    if not others and (is_certain or any(choice)) and (hierarchy := _agreed(source, found, choice)):
        return hierarchy

    offers = _offers(source, others + found, choice, detect)
    if not offers:
        raise source.error(f"found no hierarchy{f' with {choice}' if any(choice) else ''}; {_EXPECTED}")
    layouts = {options.layout for _, options, _ in offers}
    if others:
        cause = f"the file does not fit {choice}"
    elif layouts >= set(PAIRS):
        cause = paths.PATHS_OR_PAIRS if "paths" in layouts and not document else "cannot tell the child from the parent"
    elif len(offers) > 1 and (is_certain or any(choice)):
        cause = "this file can be read in several ways"
    else:
        cause = "cannot tell whether this is a hierarchy"
    line = (others + found)[0][0].rows[0].place.line
    error = _Unclear(source.at(line, 1, f"{cause}; if one of these commands reads it right, run that"))
    for _, options, outcome in sorted(offers, key=lambda offer: offer[0])[:_MOST_OFFERED]:
        error.advice += f"\n  {printable(f'{command} {options}')}\n      {printable(outcome)}"
    raise error


def _offers(source: Source, found: _Found, asked: Choice, detect: Callable[[Choice], _Found]) -> list[_Offer]:
    """For each likely reading, the fewest options that lead to it. They are tried, so no advice leads elsewhere."""
    offers: dict[frozenset[tuple[str, str]], _Offer] = {}
    for table, reading in found[: 4 * _MOST_OFFERED]:
        with suppress(CompileError):
            hierarchy = _built(source, table, reading, reading.choice)
            links, roots, size = frozenset(hierarchy.links()), len(hierarchy.roots()), len(hierarchy.parents)
            leaves = size - len({parent for _, parent in links})
            # Any two columns give links, but a hierarchy of some size has more leaves than roots.
            if links in offers or (roots >= max(ENOUGH_LINKS, NEARLY_ALL * leaves) and not reading.is_certain):
                continue
            delimited = reading.choice._replace(separator=table.delimiter or None)
            for options in (Choice(reading.choice.layout), reading.choice, delimited):
                reached = options != asked and _agreed(source, detect(options), options)
                if reached and set(reached.links()) == links:
                    facts = [*sample_links(hierarchy, 1), f"{counted(size, 'label')}, {counted(roots, 'root')}"]
                    offers[links] = roots, options, "; ".join(filter(None, [*facts, reading.remark, table.remark]))
                    break
    return list(offers.values())


def _detect(source: Source, document: Any, part_of: bool, choice: Choice) -> _Found:
    """The certain readings of the first layout that has any, or else every reading that the options allow."""
    # Paths are looked for in whole `lines` and `within` a table, codes `inside` it or among words, the rest in `split`.
    lines: list[Table] = []
    if document is None:
        marks = delimiters(source, choice)
        cells = inside = [table for mark in marks or " " for table in split_lines(source, mark, choice, bool(marks))]
        within = cells if marks else []
        if not any(table.width > 1 and table.headed(PARENT) + table.headed(PATH) for table in within):
            lines = whole_lines(source, choice, bool(marks))
        nested = [outline for table in lines if (outline := outlines.indented(source, table, choice)).rows]
        if not marks and all(row.cells[0].count("/") == 1 for table in lines for row in table.rows):
            cells = cells + split_lines(source, "/", choice, False)
        # In paths and codes the separator stands inside a cell, and in the other layouts between cells.
        split = split_lines(source, choice.separator, choice, bool(marks)) if choice.separator else cells
    else:
        table = json_table(source, document, choice, part_of)
        nested = [table] if isinstance(table, outlines.Outline) else []
        cells = split = inside = within = [] if nested else [table]
        if nested or (choice.layout == "children" and table.header.cells):
            choice = choice._replace(layout=None)
    if choice.child == WHOLE_LINE:
        cells = split = inside = within = []
    elif choice.has_columns and document is None and (choice.parent or within):
        lines = []
    _check_columns(source, split + cells + lines, choice)
    attempts: list[_Attempt] = [
        (("indented",), outlines.readings, list(nested)),
        (("paths",), paths.readings, lines),
        (("parent-row",), rows.parent_rows, split),
        (PAIRS, pairs.with_parents, split),
        (("levels",), levels.headed, split),
        (("paths",), paths.readings, within),
        (("codes",), codes.readings, inside),
        (PAIRS, pairs.bare, split),
        (("levels",), levels.bare, split),
        (("children",), rows.children, split),
    ]
    found: _Found = []
    for layouts, read, tables in attempts:
        # Columns alone stand for pairs, for nested JSON, or for a column of paths.
        by_columns = layouts == PAIRS or (document and nested) or (layouts == ("paths",) and not choice.parent)
        if choice.layout in layouts if choice.layout else by_columns or not choice.has_columns:
            usable = [table for table in tables if table.rows and table.has(choice)]
            new = [(table, reading) for table in usable for reading in read(table, choice)]
            if found and nested and not any(table.header.cells for table in cells):  # It may be an outline after all.
                new = [(table, reading._replace(is_certain=False)) for table, reading in new]
            if certain := [each for each in new if each[1].is_certain]:
                return certain
            found += new
    return found


def _check_columns(source: Source, tables: list[Table], choice: Choice) -> None:
    for table in tables[:1]:
        flags = [at for at in table.searched if set(table.cells(at)) <= {"0", "1"}]
        if len(flags) >= max(2, table.width - 1) and not choice.has_columns:
            raise source.error("this table of 0s and 1s is no hierarchy; it may be the truth for `shieldc evaluate`")
        if table.header.cells and not table.rows:
            raise source.error("the hierarchy has no labels")
        if table.rows and not any(each.has(choice) for each in tables):
            missing = choice.parent if table.has(Choice(child=choice.child)) else choice.child
            headings = abridged(list(map(format_name, table.header.cells or table.rows[0].cells)), _MOST_HEADINGS)
            advice = f"give a number from 1 to {table.width}, or a heading such as {headings}"
            raise source.error(f"there is no column {format_name(missing or '')}; {advice}")


def _agreed(source: Source, found: _Found, choice: Choice) -> Hierarchy | None:
    """The hierarchy, if all the readings that work give the same links. If none works, the first one's error."""
    built, errors = [], []
    for table, reading in found:
        try:
            built.append(_built(source, table, reading, choice))
        except CompileError as error:
            errors.append(error)
    if errors and not built:
        raise errors[0]
    return built[0] if len({frozenset(hierarchy.links()) for hierarchy in built}) == 1 else None


def _built(source: Source, table: Table, reading: Reading, choice: Choice) -> Hierarchy:
    hierarchy = Hierarchy(source)
    reading.build(hierarchy)
    for nodes, ids in ((other, column) for other in table.others for column in other.headed(ID) + other.headed(NAME)):
        if nodes.is_key(ids) and hierarchy.parents.keys() <= nodes.values(ids):
            for row in nodes.rows:
                hierarchy.add(row.cell(ids), row.place, description=row.cell(nodes.names_for(ids)))
    stated = [] if choice.parent or reading.choice.layout == "parent-row" else table.headed(PARENT)
    hierarchy.check(Record(row.place, ITEM_BREAK.join(map(row.cell, stated)).split(ITEM_BREAK)) for row in table.rows)
    hierarchy.top_down()
    if not (links := hierarchy.links()):
        raise source.error(f"found no hierarchy: with {reading.choice}, no label lies below another")
    # A title or an unknown header reads as labels and shifts every column. It shows by being linked to no other row.
    first = table.rows[0].place
    elsewhere = {name for link in links if hierarchy.parents[link[0]][link[1]] != first for name in link}
    own = {each for name in hierarchy.read[first] for each in (name, *hierarchy.parents[name])}
    if first.line and own and elsewhere and not table.header.cells and own.isdisjoint(elsewhere):
        advice = "if it is a title, delete it, and if it is a header, give its headings to --child and --parent"
        hierarchy.warn(Place(first.line), f"this row is read as labels but is linked to no other; {advice}")
    return hierarchy
