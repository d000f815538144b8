"""Reads the `labels`, `softmax` and `ordering` lines, and checks them against --labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise

from lark import Token

from ...runtime.stored.format_rules import INDEX, format_name, in_quotes
from ...runtime.stored.rules import Softmax
from ...runtime.text import counted
from ..support.diagnostics import Diagnostic, Warn, raise_if_any
from .includes import JoinedSource
from .label_files import Placed, check_names, count_labels
from .names import BadLabel, Columns, error_at, folded, place_of, read_name, repeated, short_names, unquoted
from .source import Source
from .syntax_tree import Declaration, Range

_Names = tuple[str, ...]
# The names of all columns, and the heads whose lines declare their classes.
_Declared = tuple[_Names, list[Softmax]]


def read_declarations(
    source: JoinedSource,
    lines: Sequence[Declaration],
    given: _Names,
    num_labels: int | None,
    errors: list[Diagnostic],
    warn: Warn,
) -> tuple[Columns, tuple[Softmax, ...], tuple[int, ...]]:
    """The columns, the softmax heads and the ordering. It adds to `errors`, and raises them if names may be missing."""
    lines = _without_repeats(lines)
    placed, declared = _new_names(source, [line for line in lines if line.kind in ("labels", "softmax")], errors, warn)
    if any(not error.text.lstrip().casefold().startswith(("ordering", "include")) for error in errors):
        raise_if_any(errors)  # Every use of the names on a bad line would be reported too.
    names, declared = _declared_columns(source, placed, declared, given, warn)
    columns = Columns(names, count_labels(source, names, num_labels), declared)
    heads = _all_heads(source, lines, declared, columns, errors)
    if len(heads) > len(declared):
        columns = Columns(names, columns.count, heads)
    return columns, heads, _ordering(source, lines, columns, errors)


@contextmanager
def _reporting(source: Source, token: Token, errors: list[Diagnostic]) -> Iterator[None]:
    try:
        yield
    except BadLabel as error:
        errors.append(error_at(source, token, str(error)))


def _without_repeats(lines: Sequence[Declaration]) -> list[Declaration]:
    """Files that are used together often have the same `labels` and `softmax` lines."""
    kept: dict[object, Declaration] = {}
    for line in lines:
        key = line.kind, line.name, *(folded(unquoted(each)) for each in line.entries)
        kept.setdefault(line.keyword.line if line.kind == "ordering" else key, line)
    return list(kept.values())


def _declared_columns(
    source: Source, placed: list[Placed], heads: list[Softmax], given: _Names, warn: Warn
) -> _Declared:
    names = check_names(source, placed)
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


def _new_names(
    source: Source, lines: Sequence[Declaration], errors: list[Diagnostic], warn: Warn
) -> tuple[list[Placed], list[Softmax]]:
    placed: list[Placed] = []
    heads = []
    firsts: dict[str, tuple[int, bool]] = {}
    for line in lines:
        head, start = _head_name(source, line, errors), len(placed)
        for entry in line.entries:
            with _reporting(source, entry, errors):
                name = f"{head}:{_new_name(entry, head)}" if head else _new_name(entry, head)
                placed.append((name, *place_of(entry)))
                # A name that is typed twice would move every later column, so only quotes let it repeat.
                first, is_class = firsts.setdefault(name, (len(placed) - 1, bool(head)))
                if first < len(placed) - 1 and (head or is_class or entry.type != "QUOTED"):
                    advice = "" if head or is_class else f"; if two columns share this name, write {in_quotes(name)}"
                    raise BadLabel(f"{format_name(name)} already names column {first}{advice}")
        if line.kind == "softmax":
            heads.append(Softmax(head, place_of(line.keyword)[0], tuple(range(start, len(placed)))))
        _check_commas(source, line, warn)
    return placed, heads


def _check_commas(source: Source, line: Declaration, warn: Warn) -> None:
    """In `labels a, b and c` and in `labels traffic light, car`, each word would be a column."""
    for _, group in groupby(line.items, lambda item: item.line):
        items = list(group)
        for left, right in pairwise(items) if any(each.type == "COMMA" for each in items[:-1]) else ():
            if "COMMA" not in (left.type, right.type):
                message = f"`{left} {right}` could be two columns or one; put a comma between them, or quote the name"
                warn(error_at(source, left, message))
                return


def _head_name(source: Source, line: Declaration, errors: list[Diagnostic]) -> str:
    if line.name is not None:
        with _reporting(source, line.name, errors):
            return read_name(str(line.name))
    return ""


def _new_name(entry: Token, head: str) -> str:
    if head and (isinstance(entry, Range) or INDEX.fullmatch(entry)):
        advice = f"for a head over existing columns, write `softmax {format_name(head)} of ...`"
        raise BadLabel(f'`{entry}` is no new name; {advice}, and to use it as a name, "{entry}"')
    if isinstance(entry, Range):
        raise BadLabel("a range stands for columns that are already declared; list the new names")
    return read_name(str(entry))


def _all_heads(
    source: JoinedSource,
    lines: Sequence[Declaration],
    declared: list[Softmax],
    columns: Columns,
    errors: list[Diagnostic],
) -> tuple[Softmax, ...]:
    """In the order of their lines, each with its place in its own file."""
    owners = {column: head.line for head in declared for column in head.classes}
    classes = {head.line: list(head.classes) for head in declared}
    named: dict[str, int] = {}
    heads = {}
    for line in (line for line in lines if line.kind.startswith("softmax")):
        number, name = place_of(line.keyword)[0], _head_name(source, line, errors)
        if line.name and name and named.setdefault(name, number) != number:
            message = f"{format_name(name)} already names the head at {source.cite(named[name])}"
            errors.append(error_at(source, line.name, message))
        for entry in line.entries if line.kind == "softmax of" else ():
            with _reporting(source, entry, errors):
                for label in columns.labels(entry):
                    if other := owners.get(label):
                        where = "this head twice" if other == number else f"the head at {source.cite(other)} too"
                        raise BadLabel(f"{columns.spelled([label])} is in {where}")
                    owners[label] = number
                    classes.setdefault(number, []).append(label)
        key, _, own_line = source.locate(number)
        heads[number] = Softmax(name, own_line, tuple(sorted(classes.get(number, ()))), key)
    return tuple(heads[number] for number in sorted(heads))


def _ordering(
    source: JoinedSource, lines: Sequence[Declaration], columns: Columns, errors: list[Diagnostic]
) -> tuple[int, ...]:
    found = [line for line in lines if line.kind == "ordering"]
    for line in found[1:]:
        message = f"there is already an `ordering` line, at {source.cite(place_of(found[0].keyword)[0])}"
        errors.append(error_at(source, line.keyword, message))
    labels: dict[int, None] = {}
    for entry in found[0].entries if found else ():
        with _reporting(source, entry, errors):
            for label in columns.labels(entry):
                if label in labels:
                    raise BadLabel(f"{columns.spelled([label])} is in the order twice")
                labels[label] = None
    return tuple(labels)


def _check_agreement(source: Source, placed: Sequence[Placed], short: dict[int, str], given: _Names) -> None:
    for column, ((here, *place), there) in enumerate(zip(placed, given, strict=False)):
        if folded(there) not in (folded(here), folded(short.get(column, here))):
            detail = f"column {column} is {format_name(here)} here and {format_name(there)} there"
            raise source.error(f"the `labels` lines and --labels disagree: {detail}", *place)
    if len(placed) != len(given):
        detail = f"this file declares {len(placed)} and --labels {len(given)}"
        raise source.error(f"the `labels` lines and --labels disagree: {detail}", *placed[0][1:])


def _among_given(
    source: Source, placed: Sequence[Placed], heads: Sequence[Softmax], given: _Names, warn: Warn
) -> _Declared:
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
