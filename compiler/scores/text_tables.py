"""CSV and other delimited text as a table of strings. The first lines show the delimiter and the header.

Bytes that are not UTF-8 pass through unchanged, so a cell keeps its text whichever code page it is in.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile

import pyarrow as pa
import pyarrow.csv
from bs4.dammit import EncodingDetector

from ...runtime.errors import ShieldError
from ...runtime.text import counted
from ..driver.score_values import number_in, truth_in
from ..support.diagnostics import CompileError, Diagnostic
from .cells import readable
from .tables import Table, reporting_damage

# Whether a row's cells are the header, or None if the caller cannot tell.
HeaderTest = Callable[[list[str]], bool | None]
# The delimiter, the header's line or 0, and the cells of the rows from there on, by line.
_Layout = tuple[str, int, dict[int, list[str]]]

BOM = "\ufeff"
# The comma comes late, since it may be a decimal mark or part of a name.
_DELIMITERS = "\t;|, "
_SAMPLE_LINES = 100
_BATCH_CHARACTERS = 1 << 23
_CAFA_KEYWORD = re.compile(r"(AUTHOR|MODEL|KEYWORDS|ACCURACY|END)(\s|$)")
# Not any #, which also starts ids such as #12 and errors such as #N/A.
_REMARK = re.compile(rf"\s*(#+(\s|$)|```|sep=.\s*$)|{_CAFA_KEYWORD.pattern}")
_QUOTED = '(?:[^"]|"")*+'


class TextTable(Table):
    format = "text"

    def __init__(self, name: str, stream: io.BufferedReader, size: int, is_header: HeaderTest) -> None:
        """`size` is the number of bytes, or 0 if that is unknown."""
        self.name, self.encoding = name, EncodingDetector.strip_byte_order_mark(stream.peek())[1] or "utf-8"
        if "\0" in stream.peek().decode(self.encoding, "ignore"):
            raise self.error("this is binary data, not CSV, TSV, Parquet or .npy; UTF-16 needs a byte-order mark")
        text = io.TextIOWrapper(stream, self.encoding, errors="surrogateescape", newline="")
        first, *others = list(islice(text, _SAMPLE_LINES)) or [""]
        lines = [first.removeprefix(BOM), *others]
        self.bom, self._line_length = BOM if first.startswith(BOM) else "", 1 + sum(map(len, lines)) // len(lines)
        self.delimiter, header_line, rows = _find_layout(lines, is_header)
        if not rows:
            raise self.error("the file holds no header and no scores")
        self.cafa_lines: list[tuple[int, str]] = []
        self._lines, self._start = self._joined(chain(lines, text)), min(rows)
        self.has_header, self.header = bool(header_line), ""
        names = rows.pop(header_line) if header_line else [""] * len(rows[self._start])
        if header_line:
            self.header = next(self._joined(iter(lines[header_line - 1 :])))[1].rstrip("\r\n")
        # The cells of the first rows below the header.
        self.sample = list(rows.values())
        if {len(cells) for cells in self.sample} == {len(names) + 1}:
            if not any(cells[-1] for cells in self.sample):
                names = [*names, ""]
            elif lines[min(rows) - 1].startswith('"'):  # R's write.table gives its row names no heading.
                names = ["", *names]
        super().__init__(name, pa.schema((each, pa.string()) for each in names), size // self._line_length or None)

    def error(self, message: str, line: tuple[int, str] | None = None, position: int = 0) -> ShieldError:
        if line is None:
            return super().error(message)
        text = readable(line[1].rstrip("\r\n"))
        column = sum(len(cell) + 1 for cell in text.split(self.delimiter)[:position]) + 1
        return CompileError(Diagnostic("error", message, self.name, line[0], column, text))

    def _read(self, size: int) -> Iterator[tuple[pa.RecordBatch, list[tuple[int, str]]]]:
        rows, names = self._data_rows(), [str(position) for position in range(len(self.schema))]
        parsing = pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True)
        converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False)
        while lines := list(islice(rows, min(size, 1 + _BATCH_CHARACTERS // self._line_length))):
            data = "".join([text for _, text in lines]).encode(errors="surrogateescape")
            reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1)
            try:
                table = pyarrow.csv.read_csv(pa.py_buffer(data), reading, parsing, converting).combine_chunks()
            except pa.ArrowInvalid:
                line = next((each for each in lines if len(self._cells(each[1])) != len(names)), lines[0])
                found = f"this row has {counted(len(self._cells(line[1])), 'cell')}, not {len(names)}"
                raise self.error(f"{found}; give it one for each column, and quote any delimiter in it", line) from None
            if len(table) != len(lines):
                raise self.error("a double quote inside a cell hides the rows' ends; quote the whole cell", lines[0])
            yield pa.record_batch([column.chunk(0) for column in table.columns], schema=self.schema), lines

    def _data_rows(self) -> Iterator[tuple[int, str]]:
        """Without titles, comments, empty rows and the header, which files that were joined end to end repeat."""
        width, count = len(self.schema), 0
        empty = rf'[\s"{self.delimiter}]*$' if width > 1 else r"\s*$"
        # A header of 0 and 1 could be a row of scores too.
        repeats = self.has_header and not set(self.schema.names) <= {"0", "1"}
        header = rf"{BOM}?{re.escape(self.header)}[\r\n]*$" if repeats else "(?!)"
        kind_of = re.compile(f"(?P<empty>{empty})|(?P<header>{header})|(?P<remark>{_REMARK.pattern})").match
        for number, text in self._lines:
            found = kind_of(text)
            if not found or (found["remark"] and not _is_remark(self._cells(text), width)):
                if number >= self._start + self.has_header:
                    count += 1
                    yield number, text
            elif found["remark"] and _CAFA_KEYWORD.match(text):
                self.cafa_lines.append((number, text.rstrip("\r\n")))
            elif found["empty"] and len(self._cells(text)) == width and (number > self._start or not self.has_header):
                self.empty_rows.append(count)

    def _joined(self, lines: Iterator[str]) -> Iterator[tuple[int, str]]:
        """Each row with its line number. A quoted cell may span lines."""
        other, numbered = f"[^{self.delimiter}]", enumerate(lines, 1)
        ends_in_quotes = re.compile(f'(?:(?:"{_QUOTED}"|(?!")){other}*+.)*+"{_QUOTED}', re.DOTALL).fullmatch
        closes_well = re.compile(f'{_QUOTED}(?:"[{self.delimiter}\r\n]|"?$)').match
        has_stray_quote = re.compile(f'"(?<=[^{self.delimiter}"]")[^{self.delimiter}"\r\n]').search
        quoted_start = re.compile(f'(?<!{other})"{_QUOTED}"([^{self.delimiter}\r\n]*)')
        with reporting_damage(self.name, "file"):
            for number, text in numbered:
                if '"' in text and text.count('"') % 2 and ends_in_quotes(text):
                    parts = [text]
                    while len(parts) == 1 or ends_in_quotes(f'"{parts[-1]}'):
                        parts.append(next(numbered, (0, ""))[1])
                        if not parts[-1] or not closes_well(parts[-1]):
                            message = "cannot read this row: a double quote in it is never closed"
                            raise self.error(message, (number, text))
                    text = "".join(parts)
                if '"' in text and has_stray_quote(text):
                    text = quoted_start.sub(_with_literal_quotes, text)
                yield number, text

    def _cells(self, text: str) -> list[str]:
        return _rows_of([text], self.delimiter).get(1, [])


def _find_layout(lines: list[str], is_header: HeaderTest) -> _Layout:
    readings, layouts = [], list[_Layout]()
    remarks = {number for number, text in enumerate(lines, 1) if _REMARK.match(text)}
    for delimiter in _DELIMITERS:
        rows = {line: cells for line, cells in _rows_of(lines, delimiter).items() if any(cells)}
        widths = Counter(len(cells) for line, cells in rows.items() if len(cells) > 1 and line not in remarks)
        readings.append((*max(widths.items(), key=lambda each: each[::-1], default=(1, 0)), delimiter, rows))
    # The delimiter that gives the most rows of one width comes first. Spaces in a title make no header.
    for width, _, delimiter, rows in sorted(readings, key=lambda each: -each[1]):
        body = {line: cells for line, cells in rows.items() if line not in remarks or not _is_remark(cells, width)}
        first = next((line for line, cells in body.items() if not _is_title(cells, width)), min(body, default=0))
        above = takewhile(lambda each: not _is_data(each[1]), rows.items())
        lines_to_try = [line for line, cells in above if line in remarks or not any(map(str.isdigit, cells))]
        for line in sorted({first, *lines_to_try} - {0}, key=lambda line: (line in remarks, line)):
            # numpy.savetxt puts "# " before a header.
            for cells in (rows[line], [rows[line][0].removeprefix("# "), *rows[line][1:]]):
                if (delimiter != " " or not layouts) and len(cells) >= min(width, 2) and is_header(cells):
                    return delimiter, line, {line: cells} | {each: body[each] for each in body if each > line}
        is_data = not body or _is_data(body[first]) or is_header(body[first]) is False
        layouts.append((delimiter, 0 if is_data else first, {each: body[each] for each in body if each >= first}))
    return layouts[0]


def _rows_of(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    reader, rows, line = csv.reader(lines, delimiter=delimiter), {}, 1
    with suppress(csv.Error):
        for cells in reader:
            is_marked = delimiter == " " and cells[:1] == ["#"]
            rows[line], line = [readable(cell).strip() for cell in cells[is_marked:]], reader.line_num + 1
    return rows


def _with_literal_quotes(cell: re.Match[str]) -> str:
    """In a cell such as `"Hi" she said`, the quotes are text, which Arrow would drop."""
    return '"' + cell[0].replace('"', '""') + '"' if cell[1].strip() else cell[0]


def _is_remark(cells: list[str], width: int) -> bool:
    """Of a line that starts like one. An id may be `# 7` or `END` too, but then a full row follows it."""
    return len(cells) != width or all(not cell or truth_in(cell) is None for cell in cells)


def _is_title(cells: list[str], width: int) -> bool:
    return width > 1 and sum(map(bool, cells)) == 1 and not _is_data(cells)


def _is_data(cells: list[str]) -> bool:
    has_fractions = any(number_in(cell) is not None and not cell.isdigit() for cell in cells)
    return has_fractions or all(truth_in(cell) is not None for cell in cells)
