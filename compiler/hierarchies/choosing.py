"""Takes the one reading that a file and the options bear out, or refuses with a command for each."""

from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ...runtime.text import counted, printable
from ..frontend.source import Source
from ..support.diagnostics import CompileError, Diagnostic, Warn
from .graph import Hierarchy, Place
from .layouts.paths import PATHS_OR_PAIRS
from .offers import Offers
from .reading import ENOUGH_LINKS, NEARLY_ALL, PAIRS, Choice, Reading, Support
from .summary import sample_links

_MOST_OFFERED = 6
# With more labels than this, the right reading would show some sign of it.
_MOST_WITHOUT_SIGNS = 200
_EXPECTED = (
    "expected a table with a column of parents, paths such as a/b or a > b, a column for each level, "
    "codes such as 1.2, an indented list, JSON, a Clus ARFF header or an OBO ontology"
)


class _Result(NamedTuple):
    reading: Reading
    hierarchy: Hierarchy
    warnings: list[Diagnostic]

    def agrees_with(self, other: "_Result") -> bool:
        return _links(self.hierarchy) == _links(other.hierarchy)


class _Undecided(CompileError):
    def __init__(self, error: Diagnostic, advice: list[str]) -> None:
        super().__init__(error)
        self._advice = advice

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *map(printable, self._advice)])


def choose(source: Source, choice: Choice, part_of: bool, command: str, warn: Warn) -> Hierarchy:
    """`command` is what the advice adds its options to."""
    offers = Offers(source, part_of)
    result = _decide(offers, choice)
    if result is None:
        raise _refusal(offers, choice, command)
    _warn_of_title(result)
    for warning in result.warnings:
        warn(warning)
    return result.hierarchy


def _decide(offers: Offers, choice: Choice) -> _Result | None:
    readings = offers.allowed(choice)
    most = max((reading.support for reading in readings), default=Support.UNLIKELY)
    if most < Support.SHOWN and not choice.layout and not choice.has_columns and not (most and choice.separator):
        return None
    # A layout that fits nothing is a slip, if the file clearly has another.
    if (
        not most
        and choice == Choice(choice.layout)
        and any(each.support >= Support.CLEAR for each in offers.allowed(Choice()))
    ):
        return None
    results: list[_Result] = []
    errors = []
    for reading in readings:
        if reading.support == most:
            try:
                results.append(_build(offers.source, reading))
            except CompileError as error:
                errors.append(error)
    if errors and not results:
        raise errors[0]
    return results[0] if results and all(map(results[0].agrees_with, results[1:])) else None


def _build(source: Source, reading: Reading) -> _Result:
    warnings: list[Diagnostic] = []
    hierarchy = Hierarchy(source, warnings.append)
    reading.build(hierarchy)
    hierarchy.top_down()
    return _Result(reading, hierarchy, warnings)


def _links(hierarchy: Hierarchy) -> dict[str, set[str]]:
    return {name: set(parents) for name, parents in hierarchy.parents.items()}


def _refusal(offers: Offers, choice: Choice, command: str) -> CompileError:
    source = offers.source
    readings = offers.allowed(choice)
    fits = any(reading.support for reading in readings)
    if not fits and any(choice):
        readings = offers.allowed(Choice()) + [reading._replace(remark="as asked") for reading in readings]
    results = _distinct(source, readings)
    advisable = ((options, result) for result in results if (options := _options_for(offers, result)))
    offered = list(islice(advisable, _MOST_OFFERED))
    if not offered:
        return offers.fault or source.error(
            f"found no hierarchy{f' with {choice}' if any(choice) else ''}; {_EXPECTED}"
        )
    best = offered[0][1]
    layouts = {result.reading.choice.layout for _, result in offered}
    if choice.layout not in (None, best.reading.choice.layout):
        cause = f"the file does not fit --layout {choice.layout}"
    elif layouts >= set(PAIRS):
        cause = PATHS_OR_PAIRS if "paths" in layouts else "cannot tell the child from the parent"
    elif len(offered) > 1 and (choice.layout or best.reading.support >= Support.SHOWN):
        cause = "this file can be read in several ways"
    else:
        cause = "cannot tell whether this is a hierarchy"
    advice = [line for options, result in offered for line in (f"  {command} {options}", f"      {_outcome(result)}")]
    line = min(place.line for place in best.hierarchy.places.values())
    return _Undecided(source.at(line, 1, f"{cause}; if one of these commands reads it right, run that"), advice)


def _distinct(source: Source, readings: list[Reading]) -> list[_Result]:
    """The readings that give different links, the likeliest first."""
    results: list[_Result] = []
    for reading in sorted(readings, key=lambda reading: -reading.support)[: 4 * _MOST_OFFERED]:
        if reading.support or reading.remark or not any(each.reading.support for each in results):
            with suppress(CompileError):
                result = _build(source, reading)
                if _is_worth_offering(result) and not any(map(result.agrees_with, results)):
                    results.append(result)
    return sorted(results, key=lambda result: (-result.reading.support, len(result.hierarchy.roots())))


def _is_worth_offering(result: _Result) -> bool:
    """Any two columns give links, but a hierarchy of some size has more leaves than roots."""
    parents = result.hierarchy.parents
    roots, inner = len(result.hierarchy.roots()), len(set().union(*parents.values()))
    if result.reading.support == Support.UNLIKELY and len(parents) > _MOST_WITHOUT_SIGNS:
        return False
    branches = roots < max(ENOUGH_LINKS, NEARLY_ALL * (len(parents) - inner))
    return inner > 0 and (branches or result.reading.support >= Support.SHOWN)


def _options_for(offers: Offers, result: _Result) -> Choice | None:
    """The fewest that lead to this result. They are tried, so that no advice leads elsewhere."""
    full = result.reading.choice
    columns = full._replace(layout=None) if full.layout in PAIRS and full.has_columns else full
    plain = Choice(full.layout)
    for options in (plain, plain._replace(separator=full.separator), columns._replace(separator=None), columns):
        with suppress(CompileError):
            if (reached := _decide(offers, options)) and reached.agrees_with(result):
                return options
    return None


def _outcome(result: _Result) -> str:
    hierarchy = result.hierarchy
    size = f"{counted(len(hierarchy.parents), 'label')}, {counted(len(hierarchy.roots()), 'root')}"
    return "; ".join(filter(None, [sample_links(hierarchy, 1)[0], size, result.reading.remark]))


def _warn_of_title(result: _Result) -> None:
    """A title or an unknown header reads as labels and shifts every column; it shows by being linked to no other."""
    hierarchy, line = result.hierarchy, result.reading.first_line
    names = {name for name, place in hierarchy.places.items() if place.line == line}
    elsewhere = (
        name
        for child, parents in hierarchy.parents.items()
        for parent, place in parents.items()
        if place.line != line
        for name in (child, parent)
    )
    if line and len(names) < len(hierarchy.parents) and names and names.isdisjoint(elsewhere):
        hierarchy.warn(
            Place(line),
            "this row is read as labels but is linked to no other; if it is a title, delete it, "
            "and if it is a header, give its headings to --child and --parent",
        )
