"""Every reading of a table or of JSON that the options allow."""

from collections.abc import Callable, Iterator, Sequence

from ...runtime.stored.format_rules import format_name
from ...runtime.text import abridged
from ..frontend.source import Source
from ..support.diagnostics import CompileError
from .graph import Layout
from .headings import PARENT
from .json_shapes import Document, is_json
from .layouts import children, codes, levels, outlines, pairs, parent_rows, paths
from .reading import PAIRS, WHOLE_LINE, Choice, Reading, Support
from .splitting import Text
from .table import Table

_MOST_HEADINGS = 12

_Reader = tuple[tuple[Layout, ...], Callable[[Table, Choice], Iterator[Reading]]]
_PAIRS: _Reader = (PAIRS, pairs.readings)
_PARENT_ROWS: _Reader = (("parent-row",), parent_rows.readings)
_LEVELS: _Reader = (("levels",), levels.readings)
_CODES: _Reader = (("codes",), codes.readings)
# For the first kind --separator stands between cells, and for the second inside one.
_BY_CELLS: list[_Reader] = [_PAIRS, _PARENT_ROWS, (("children",), children.readings), _LEVELS]
_BY_PARTS: list[_Reader] = [(("paths",), paths.readings), _CODES]


class Offers:
    def __init__(self, source: Source, part_of: bool) -> None:
        self.source = source
        # Why a table could not be split. It matters only if nothing else can be read.
        self.fault: CompileError | None = None
        self._content = Document(source, part_of) if is_json(source) else Text(source)
        self._offered: dict[Choice, list[Reading]] = {}

    def allowed(self, choice: Choice) -> list[Reading]:
        if choice not in self._offered:
            content = self._content
            found = self._of_text(content, choice) if isinstance(content, Text) else self._of_json(content, choice)
            self._offered[choice] = [each for each in found if choice.layout in (None, each.choice.layout)]
        return self._offered[choice]

    def _of_json(self, document: Document, choice: Choice) -> Iterator[Reading]:
        if own := list(document.readings(choice)):
            yield from own
            return
        tables = list(document.tables())
        self._check_columns(tables, choice)
        for table in tables:
            if not table.header:
                yield from self._of_table(table, choice, _BY_CELLS + _BY_PARTS)
            elif choice.layout == "children":  # A field that lists children is a column of pairs like any other.
                for reading in self._of_table(table, choice._replace(layout=None), [_PAIRS]):
                    yield reading._replace(choice=reading.choice._replace(layout="children"))
            else:
                yield from self._of_table(table, choice, [_PAIRS, _PARENT_ROWS, _LEVELS, *_BY_PARTS])

    def _of_text(self, text: Text, choice: Choice) -> Iterator[Reading]:
        if choice.child == WHOLE_LINE and choice.parent is None:
            for table in text.whole_lines(choice):
                yield from paths.readings(table, choice, text.is_tabular)
            return
        is_by_line = choice.layout == "indented" or not text.is_headed
        lines = [
            table for table in (text.whole_lines(choice) if is_by_line else []) if table.rows and table.has(choice)
        ]
        if choice.parent is None and not (choice.has_columns and text.is_tabular):
            of_lines = [each for table in lines for each in paths.readings(table, choice, text.is_tabular)]
            yield from of_lines
            # Paths with their ancestors listed leave nothing to look for in cells.
            is_settled = any(reading.support == Support.STATED for reading in of_lines)
            if is_settled and choice.layout in (None, "paths") and not choice.has_columns:
                return
        rivals = text.rivals if choice.layout == "children" else []
        tables = self._split(text, choice, list(dict.fromkeys(text.delimiters + rivals)))
        # A code or a path may be followed by words, which may have commas.
        spaced = [] if text.is_tabular or " " in text.delimiters else self._split(text, choice, [" "])
        separated = self._split(text, choice, [choice.separator]) if choice.separator else tables
        self._check_columns(separated + tables + spaced + lines, choice)
        for table in separated:
            yield from self._of_table(table, choice, _BY_CELLS)
        for table in tables + spaced:
            # Cutting names at their spaces or commas leaves pieces that look like paths.
            is_whole = choice.has_columns or table.is_regular
            for reading in self._of_table(table, choice, _BY_PARTS if is_whole else [_CODES]):
                is_sure = text.is_tabular or choice.has_columns or reading.support >= Support.CLEAR
                yield from ([reading] if is_sure or reading.choice.layout == "codes" else [])
        for table in lines:
            if not any(each.width > 1 for each in tables):
                yield from self._of_table(table, choice, [_CODES])
            if choice.layout == "indented" or not any(choice):
                yield from outlines.indented(self.source, table, tables, choice)

    def _split(self, text: Text, choice: Choice, delimiters: list[str]) -> list[Table]:
        tables = []
        for delimiter in delimiters:
            try:
                tables += text.tables(choice, delimiter)
            except CompileError as error:
                self.fault = self.fault or error
        return tables

    def _of_table(self, table: Table, choice: Choice, readers: Sequence[_Reader]) -> Iterator[Reading]:
        if not table.has(choice) or (table.width < 2 and table.delimiter):
            return
        for layouts, read in readers:
            if _is_asked(layouts, choice, table) and (table.rows or layouts == PAIRS):
                for reading in read(table, choice):
                    self._check_header(table, reading, choice)
                    first = table.header or table.rows[0]
                    remark = f"line {first.line} is {'a header' if table.header else 'data'}"
                    yield reading._replace(remark=remark) if table.in_doubt else reading

    def _check_header(self, table: Table, reading: Reading, choice: Choice) -> None:
        stated = reading.choice.layout
        is_contrary = choice.layout in PAIRS and choice.layout != stated and not choice.has_columns
        if is_contrary and table.header and table.headed(PARENT):
            raise self.source.error(f"the header says {stated}, but --layout says {choice.layout}", table.header.line)

    def _check_columns(self, tables: list[Table], choice: Choice) -> None:
        if tables and not any(table.has(choice) for table in tables):
            table = tables[0]
            missing = next(
                each for each in (choice.child, choice.parent) if each is not None and table.position(each) is None
            )
            headings = [format_name(cell) for cell in (table.header or table.rows[0]).cells if cell]
            raise self.source.error(
                f"there is no column {format_name(missing)}; give a number from 1 to {table.width}, "
                f"or a heading such as {abridged(headings, _MOST_HEADINGS)}"
            )


def _is_asked(layouts: tuple[Layout, ...], choice: Choice, table: Table) -> bool:
    if choice.layout or not choice.has_columns:
        return choice.layout in (None, *layouts)
    # Columns alone stand for pairs, or for a column of paths.
    return layouts == PAIRS or (layouts == ("paths",) and choice.parent is None and not table.headed(PARENT))
