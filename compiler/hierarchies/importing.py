"""From a hierarchy file to rule text. Not part of the public interface."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...runtime.files import StrPath
from ...runtime.stored.rules import Labels
from ..frontend.other_formats import refuse_other_formats
from ..frontend.source import Source, read_source
from ..support.diagnostics import Warn
from ..support.limits import MAX_FILE_BYTES, MAX_LABELS
from .arff import is_arff, read_arff
from .choosing import choose
from .columns import nearest_parents
from .disjoint import disjoint_columns
from .graph import Hierarchy, Layout
from .json_shapes import is_json
from .model import model_columns
from .obo import is_obo, read_obo
from .reading import PAIRS, Choice
from .rule_text import disjoint_line, group_line, label_lines, link_line
from .siblings import exclusions, shared_leaves
from .summary import summary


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
    disjoint: bool = False,
    exclusive_siblings: bool = False,
    warn: Warn = lambda warning: None,
    command: str = "shieldc import",
) -> Imported:
    """The label names, edges and rule text of a hierarchy file. Advice adds its options to `command`."""
    source = read_source(path)
    hierarchy = _read(source, Choice(layout, child, parent, separator), part_of, disjoint, command, warn)
    top_down = hierarchy.top_down()
    twins: dict[int, int] = {}
    if labels is None:
        names = tuple(hierarchy.parents)
        if len(names) > MAX_LABELS:
            raise source.error(f"there are more labels than the limit of {MAX_LABELS:,}; pick some with --labels")
        columns = {name: column for column, name in enumerate(names)}
    else:
        names, columns, twins = model_columns(hierarchy, read_source(labels), warn)

    parents = nearest_parents(hierarchy, top_down, columns)
    edges = [(child, parent) for child in parents for parent in parents[child]]
    for twin, column in twins.items():
        edges += [(column, twin), *((twin, parent) for parent in (column, *parents[column]))]
    edges.sort(key=lambda edge: edge[::-1])
    declared = Labels(len(names), names)
    described = ((columns[name], text) for name, text in hierarchy.descriptions.items() if name in columns)
    descriptions = {column: text for column, text in described if text != names[column]}
    links = _within_limit(source, (link_line(child, parent, declared, descriptions) for child, parent in edges))
    apart = _within_limit(source, (disjoint_line(pair, declared) for pair in disjoint_columns(hierarchy, columns)))
    groups = []
    if exclusive_siblings:
        leaves = {columns[name]: bits for name, bits in shared_leaves(hierarchy, top_down).items() if name in columns}
        groups = _within_limit(source, _group_lines(parents, leaves, declared))
    sections = (
        ("The columns, in order.", list(label_lines(names))),
        ("parent :- child: a label implies its parents.", links),
        ("Disjoint terms exclude each other.", apart),
        ("Siblings exclude each other.", groups),
    )
    paragraphs = _within_limit(source, ("\n".join([f"# {title}", *lines, ""]) for title, lines in sections if lines))
    rule_count = len(links) + len(apart) + len(groups)
    return Imported(names, edges, "\n".join(paragraphs), rule_count, summary(hierarchy, top_down))


def _read(source: Source, choice: Choice, part_of: bool, disjoint: bool, command: str, warn: Warn) -> Hierarchy:
    refuse_other_formats(source, "hierarchy")
    hierarchy = Hierarchy(source, warn)
    given = choice._asdict() | {"part-of": part_of or None, "disjoint": disjoint or None}
    if is_obo(source):
        kind, used = "an OBO ontology", ["part-of", "disjoint"]
        read_obo(hierarchy, part_of, disjoint)
    elif is_arff(source):
        layout = choice.layout if choice.layout in (*PAIRS, "paths") else None
        kind, used = "an ARFF file", ["layout"] if layout else []
        read_arff(hierarchy, layout)
    else:
        kind, used = "this file", [*choice._fields, *(["part-of"] if is_json(source) else [])]
        hierarchy = choose(source, choice, part_of, command, warn)
    for flag in given:
        if given[flag] is not None and flag not in used:
            warn(source.at(0, 1, f"--{flag} changes nothing for {kind}", "warning"))
    if not hierarchy.parents:
        raise source.error("the hierarchy has no labels")
    return hierarchy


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
