"""From a hierarchy file to rule text. Not part of the public interface."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ....runtime.files import StrPath
from ....runtime.stored.rules import Labels
from ...diagnostics import Warn
from ...frontend.label_files import read_label_file
from ...frontend.names import Columns
from ...frontend.source import Source, read_source
from ...limits import MAX_FILE_BYTES, MAX_LABELS
from ...spelling import counted, spell_name
from .arff import is_arff, read_arff
from .choosing import choose
from .columns import nearest_parents
from .graph import Hierarchy, Layout
from .obo import is_obo, read_obo
from .reading import Choice
from .rule_text import group_line, label_lines, link_line
from .siblings import exclusions, shared_leaves
from .summary import summary

_MOST_NAMED = 5


@dataclass(frozen=True)
class Imported:
    names: tuple[str, ...]
    # (child, parent) columns, in the order of their rules.
    edges: list[tuple[int, int]]
    text: str
    rule_count: int
    summary: list[str]


def import_hierarchy(
    path: StrPath,
    *,
    labels: StrPath | None = None,
    layout: Layout | None = None,
    child: str | None = None,
    parent: str | None = None,
    separator: str | None = None,
    part_of: bool = False,
    exclusive_siblings: bool = False,
    warn: Warn = lambda warning: None,
    command: str = "shieldc import",
) -> Imported:
    """The label names, edges and rule text of a hierarchy file. Advice adds its options to `command`."""
    source = read_source(path)
    hierarchy = _read(source, Choice(layout, child, parent, separator), part_of, command, warn)
    top_down = hierarchy.top_down()
    if labels is None:
        names = tuple(hierarchy.parents)
        if len(names) > MAX_LABELS:
            raise source.error(f"there are more labels than the limit of {MAX_LABELS:,}; pick some with --labels")
        columns = {name: column for column, name in enumerate(names)}
    else:
        names, columns = _model_columns(hierarchy, read_source(labels), warn)

    parents = nearest_parents(hierarchy, top_down, columns)
    edges = sorted(((child, parent) for child in parents for parent in parents[child]), key=lambda edge: edge[::-1])
    declared = Labels(len(names), names)
    descriptions = {columns[name]: text for name, text in hierarchy.descriptions.items() if name in columns}
    links = _within_limit(source, (link_line(child, parent, declared, descriptions) for child, parent in edges))
    groups = []
    if exclusive_siblings:
        leaves = {columns[name]: bits for name, bits in shared_leaves(hierarchy, top_down).items() if name in columns}
        groups = _within_limit(source, _group_lines(parents, leaves, declared))
    sections = (
        ("The columns, in order.", list(label_lines(names))),
        ("parent :- child: a label implies its parents.", links),
        ("Siblings exclude each other.", groups),
    )
    paragraphs = _within_limit(source, ("\n".join([f"# {title}", *lines, ""]) for title, lines in sections if lines))
    return Imported(names, edges, "\n".join(paragraphs), len(links) + len(groups), summary(hierarchy, top_down))


def _read(source: Source, choice: Choice, part_of: bool, command: str, warn: Warn) -> Hierarchy:
    hierarchy = Hierarchy(source, warn)
    if is_obo(source):
        read_obo(hierarchy, part_of)
    elif is_arff(source):
        read_arff(hierarchy, choice.layout)
    else:
        hierarchy = choose(source, choice, part_of, command, warn)
    if not hierarchy.parents:
        raise source.error("the hierarchy has no labels")
    return hierarchy


def _model_columns(hierarchy: Hierarchy, label_file: Source, warn: Warn) -> tuple[tuple[str, ...], dict[str, int]]:
    """The model's names, and the column of each label of the hierarchy that is among them."""
    names = read_label_file(label_file)
    find = Columns(names, len(names)).find
    columns = {name: column for name in hierarchy.parents if (column := find(name)) is not None}
    if not columns:
        raise label_file.error(
            f"none of these labels is in the hierarchy, whose names are like {_some(list(hierarchy.parents))}"
        )
    matched = set(columns.values())
    if lacking := [name for column, name in enumerate(names) if column not in matched]:
        message = f"the hierarchy lacks {counted(len(lacking), 'label')}, left without rules: {_some(lacking)}"
        warn(label_file.at(0, 1, message, "warning"))
    return names, columns


def _some(names: Sequence[str]) -> str:
    return ", ".join([*map(spell_name, names[:_MOST_NAMED])] + ["..."] * (len(names) > _MOST_NAMED))


def _group_lines(parents: dict[int, list[int]], leaves: dict[int, int], labels: Labels) -> Iterator[str]:
    children: dict[int | None, list[int]] = defaultdict(list, {None: []})
    for child in sorted(parents):
        for parent in parents[child] or (None,):
            children[parent].append(child)
    for above, siblings in children.items():
        for statement in exclusions(siblings, leaves):
            yield group_line(statement, above, labels)


def _within_limit(source: Source, pieces: Iterable[str]) -> list[str]:
    """Stops early, rather than build a file that `compile` would refuse."""
    kept = []
    size = 0
    for piece in pieces:
        kept.append(piece)
        size += len(piece.encode()) + 1
        if size > MAX_FILE_BYTES:
            raise source.error(f"the rules would pass the limit of {MAX_FILE_BYTES >> 20} MiB; pick fewer --labels")
    return kept
