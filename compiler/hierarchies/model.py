"""Matches a model's labels with those of a hierarchy."""

from collections import Counter, defaultdict

from ...runtime.stored.format_rules import format_name
from ...runtime.text import abridged, counted
from ..frontend.label_files import read_label_file
from ..frontend.names import Columns, repeated
from ..frontend.source import Source
from ..support.diagnostics import Warn
from .graph import Hierarchy

_MOST_NAMED = 5


def model_columns(
    hierarchy: Hierarchy, label_file: Source, warn: Warn
) -> tuple[tuple[str, ...], dict[str, int], dict[int, int]]:
    """The model's names, the column of each label among them, and that column for each further id of a label."""
    is_same_table = hierarchy.row_ids and label_file.text == hierarchy.source.text
    names = tuple(hierarchy.row_ids) if is_same_table else read_label_file(label_file)
    all_named = Columns(names, len(names)).all_named
    aliases = {alias: name for alias, name in hierarchy.aliases.items() if alias not in hierarchy.parents}
    found: dict[str, list[int]] = defaultdict(list)
    for written, name in ({name: name for name in hierarchy.parents} | aliases).items():
        if len(alike := all_named(written)) > 1:
            advice = "rename those that are not the hierarchy's label"
            raise label_file.error(f"{repeated(written, alike)}, so a rule cannot use it; {advice}")
        if alike:
            found[name] += alike
    if not found:  # The model may know by name what the hierarchy knows by id.
        uses = Counter(hierarchy.descriptions.values())
        for name, text in hierarchy.descriptions.items():
            if (alike := all_named(text)) and len(alike) + uses[text] > 2:
                raise label_file.error(f"{format_name(text)} names several labels; list the hierarchy's ids instead")
            if alike:
                found[name] += alike
    if not found:
        some = abridged(list(map(format_name, hierarchy.parents)), _MOST_NAMED)
        raise label_file.error(f"none of these labels is in the hierarchy, whose names are {some}")
    columns = {name: first for name, (first, *_) in found.items()}
    twins = {twin: first for first, *others in found.values() for twin in others}
    matched = {*columns.values(), *twins}
    if lacking := [format_name(name) for column, name in enumerate(names) if column not in matched]:
        some = abridged(lacking, _MOST_NAMED)
        message = f"the hierarchy lacks {counted(len(lacking), 'label')}, left without rules: {some}"
        warn(label_file.at(0, 1, message, "warning"))
    if twins:
        twin, column = next(iter(twins.items()))
        pair = f"{format_name(names[twin])} and {format_name(names[column])}"
        message = f"{pair} are ids of one term, so each implies the other"
        warn(label_file.at(0, 1, message + (f" ({len(twins):,} such pairs in all)" if len(twins) > 1 else ""), "note"))
    return names, columns, twins
