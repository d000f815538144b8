"""The columns that `labels` and `softmax` lines declare, squared with those of --labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from lark import Token

from ...runtime.stored.format_rules import INDEX, format_name, in_quotes
from ...runtime.stored.rules import Softmax
from ...runtime.text import counted
from ..support.diagnostics import Diagnostic, Warn, raise_if_any
from .label_files import Placed, check_names
from .names import BadLabel, Columns, folded, place_of, read_name, repeated, reporting, short_names
from .source import Source
from .syntax import Declaration, Entry, Line, Range, SoftmaxLine, code_of

Declared = tuple[tuple[str, ...], list[Softmax]]


def is_labels_line(line: Line) -> bool:
    return isinstance(line, Declaration) and line.keyword.type == "LABELS"


def _declares(line: Declaration | SoftmaxLine) -> bool:
    return line.declares if isinstance(line, SoftmaxLine) else is_labels_line(line)


def without_repeats(lines: Sequence[tuple[int, Line]]) -> list[tuple[int, Line]]:
    """Less each `labels` or `softmax` line that repeats an earlier one, as files that are used together often do."""
    kept: dict[object, tuple[int, Line]] = {}
    for number, line in lines:
        key: object = number
        if isinstance(line, SoftmaxLine) or (isinstance(line, Declaration) and is_labels_line(line)):
            key = (
                isinstance(line, SoftmaxLine) and (line.name, line.declares),
                *(folded(str(each).strip('"')) for each in line.entries),
            )
        kept.setdefault(key, (number, line))
    return list(kept.values())


def declared_columns(source: Source, lines: Sequence[tuple[int, Line]], given: tuple[str, ...], warn: Warn) -> Declared:
    """The names of all columns, and the heads whose lines declare their classes."""
    placed, heads = _read_declarations(source, lines)
    names = check_names(source, placed)
    _refuse_prose(source, lines, warn)
    short = short_names(names, heads)
    plain = tuple(name for column, name in enumerate(names) if column not in short)
    taken = set(plain)
    for head in heads:
        if all(short[column] in taken for column in head.classes):
            message = "these classes are new columns beside the labels of the same names; to reuse those, write "
            warn(source.at(head.line, 1, f"{message}`softmax {format_name(head.name)} of ...`", "warning"))
    if not given or not names:
        return names or given, heads
    if not plain:
        return _among_given(source, placed, heads, given, warn)
    if given != plain:
        _check_agreement(source, placed, short, given)
    return names, heads


def _read_declarations(source: Source, lines: Sequence[tuple[int, Line]]) -> tuple[list[Placed], list[Softmax]]:
    errors: list[Diagnostic] = []
    placed: list[Placed] = []
    heads = []
    quoted = set()
    for number, line in lines:
        if isinstance(line, Declaration) and is_labels_line(line):
            for entry in line.entries:
                with reporting(source, number, entry, errors):
                    placed.append((_new_name(entry), *place_of(number, entry)))
                    if str(entry).startswith('"'):
                        quoted.add(len(placed) - 1)
        elif isinstance(line, SoftmaxLine) and line.declares:
            name, start = head_name(source, number, line, errors), len(placed)
            for entry in line.entries:
                with reporting(source, number, entry, errors):
                    placed.append((f"{name}:{_new_class(entry, name)}", *place_of(number, entry)))
            heads.append(Softmax(name, number, tuple(range(start, len(placed)))))
    raise_if_any(errors)
    raise_if_any(_slips(source, placed, quoted, {column for head in heads for column in head.classes}))
    return placed, heads


def _slips(source: Source, placed: Sequence[Placed], quoted: set[int], classes: set[int]) -> Iterator[Diagnostic]:
    """A name that is typed twice would move every later column, so only quotes let a label's name repeat."""
    firsts: dict[str, int] = {}
    for column, (name, line, start) in enumerate(placed):
        first = firsts.setdefault(name, column)
        if first != column and (column not in quoted or first in classes):
            advice = f"; if two columns share this name, write {in_quotes(name)}" * classes.isdisjoint((first, column))
            yield source.at(line, start, f"{format_name(name)} already names column {first}{advice}")


def _refuse_prose(source: Source, lines: Sequence[tuple[int, Line]], warn: Warn) -> None:
    """In `labels a, b and c` and in `labels traffic light, car`, each word is a column."""
    for number, line in lines:
        if not (isinstance(line, (Declaration, SoftmaxLine)) and _declares(line)):
            continue
        place = source.at(number, 1, "")
        code = code_of(place.text).rstrip().removesuffix(",")
        on_line = [each for each in line.entries if isinstance(each, Token) and each.line == 1]
        for left, right in pairwise(on_line) if "," in code else ():
            if "," not in code[left.end_pos : right.start_pos]:
                message = f"`{left} {right}` could be two columns or one; put a comma between them, or quote the name"
                warn(replace(place, message=message, column=left.column or 1))
                break


def head_name(source: Source, number: int, line: SoftmaxLine, errors: list[Diagnostic]) -> str:
    if line.name is not None:
        with reporting(source, number, line.name, errors):
            return read_name(str(line.name))
    return ""


def _new_name(entry: Entry) -> str:
    if isinstance(entry, Range):
        raise BadLabel("a range stands for columns that are already declared; list the new names")
    return read_name(str(entry))


def _new_class(entry: Entry, head: str) -> str:
    try:
        return _new_name(entry)
    except BadLabel as error:
        if isinstance(entry, Range) or INDEX.fullmatch(entry):
            raise BadLabel(
                f"{error}, or for a head over existing columns, `softmax {format_name(head)} of ...`"
            ) from None
        raise


def _check_agreement(source: Source, placed: Sequence[Placed], short: dict[int, str], given: tuple[str, ...]) -> None:
    for column, ((here, *place), there) in enumerate(zip(placed, given, strict=False)):
        if folded(there) not in (folded(here), folded(short.get(column, here))):
            detail = f"column {column} is {format_name(here)} here and {format_name(there)} there"
            raise source.error(f"the `labels` lines and --labels disagree: {detail}", *place)
    if len(placed) != len(given):
        detail = f"this file declares {len(placed)} and --labels {len(given)}"
        raise source.error(f"the `labels` lines and --labels disagree: {detail}", *placed[0][1:])


def _among_given(
    source: Source, placed: Sequence[Placed], heads: Sequence[Softmax], given: tuple[str, ...], warn: Warn
) -> Declared:
    """For a file that declares only classes: --labels holds all of them, by either name, or none."""
    own = [name for name, _, _ in placed]
    short = short_names(own, heads)
    uses = Counter([*short.values(), *own])
    known = {name: column for column, name in enumerate(given)}
    found = [known.get(name, known.get(short[at]) if uses[short[at]] == 1 else None) for at, name in enumerate(own)]
    among = Columns(given, len(given))
    for (_, *place), match in zip(placed, found, strict=True):
        if match is not None and len(alike := among.all_named(given[match])) > 1:
            message = f"in --labels, {repeated(given[match], alike)}; rename those that are not this class"
            raise source.error(message, *place)
    columns = [column for column in found if column is not None]
    if not columns:
        message = f"--labels names none of the classes, so they come after its {counted(len(given), 'column')}"
        warn(source.at(heads[0].line, 1, message, "warning"))
        columns = list(range(len(given), len(given) + len(own)))
    elif None in found:
        name, line, column = placed[found.index(None)]
        raise source.error(f"--labels names some of the classes, but not {format_name(name)}", line, column)
    names = dict(enumerate(given)) | dict(zip(columns, own, strict=True))
    moved = [Softmax(head.name, head.line, tuple(sorted(columns[each] for each in head.classes))) for head in heads]
    return check_names(source, [(name, 0, 1) for name in names.values()]), moved
