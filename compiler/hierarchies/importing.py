"""From a hierarchy file to rule text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...runtime.files import StrPath
from ...runtime.stored.rules import Labels
from ...runtime.text import counted
from ..frontend.other_formats import refuse_other_formats
from ..frontend.source import Source, read_source
from ..support.diagnostics import Warn
from ..support.limits import MAX_FILE_BYTES, MAX_LABELS
from .ancestors import output_lines
from .arff import is_arff, read_arff
from .columns import nearest_parents
from .detection import read_by_layout
from .disjoint import disjoint_columns
from .graph import Hierarchy, Place
from .json_shapes import is_json, parse_json
from .model import model_columns
from .obo import add_terms, is_obo, obo_terms
from .obo_graphs import graph_terms, is_obo_graph
from .rule_text import disjoint_line, group_line, label_lines, link_line
from .siblings import exclusions, shared_leaves
from .summary import summary
from .table import PAIRS, Choice, Layout


@dataclass(frozen=True)
class Imported:
    names: tuple[str, ...]
    # (child, parent) columns, in the order of their rules.
    edges: list[tuple[int, int]]
    text: str
    rule_count: int
    output_count: int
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
    ancestors: bool = False,
    softmax: bool = False,
    warn: Warn = lambda warning: None,
    command: str = "shieldc import",
) -> Imported:
    """The label names, edges and rule text of a hierarchy file. Advice adds its options to `command`."""
    source = read_source(path)
    hierarchy = _read(source, Choice(layout, child, parent, separator), part_of, disjoint, command)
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
    # The classes of a head exclude each other, so none can imply another.
    edges, pairs = ([], []) if softmax else (edges, disjoint_columns(hierarchy, columns))
    links = _within_limit(source, (link_line(child, parent, declared, descriptions) for child, parent in edges))
    apart = _within_limit(source, (disjoint_line(pair, declared) for pair in pairs))
    groups, outputs = [], []
    if ancestors:
        own = {column: [column] for column in columns.values()}
        for twin, column in twins.items():
            own[column].append(twin)
        by_name = {name: own[column] for name, column in columns.items()}
        outputs = _within_limit(source, output_lines(hierarchy, top_down, by_name, declared, softmax))
    if exclusive_siblings and not softmax:
        leaves = {columns[name]: bits for name, bits in shared_leaves(hierarchy, top_down).items() if name in columns}
        groups = _within_limit(source, _group_lines(parents, leaves, declared))
    sections = (
        ("The columns, in order.", list(label_lines(names))),
        ("They are the classes of one softmax.", [f"softmax of 0..{len(names) - 1}"] if softmax else []),
        ("parent :- child: a label implies its parents.", links),
        ("Disjoint terms exclude each other.", apart),
        ("Siblings exclude each other.", groups),
        ("The ancestors, which the shield reports as outputs.", outputs),
    )
    paragraphs = _within_limit(source, ("\n".join([f"# {title}", *lines, ""]) for title, lines in sections if lines))
    rule_count = len(links) + len(apart) + len(groups)
    if labels is not None and not (rule_count or outputs):
        found = f"the hierarchy has {len(columns):,} of the {counted(len(names), 'label')} in {labels}"
        cause = "has an ancestor" if ancestors else "lies below another; add their parents, or give --ancestors"
        raise source.error(f"no rule is left: {found}, and none of those {cause}")
    for warning in hierarchy.warnings:
        warn(warning)
    written = hierarchy if labels is None else _written(source, names, parents, descriptions)
    written = _with_ancestors(hierarchy, top_down, columns) if ancestors else written
    return Imported(names, edges, "\n".join(paragraphs), rule_count, len(outputs), summary(written))


def _read(source: Source, choice: Choice, part_of: bool, disjoint: bool, command: str) -> Hierarchy:
    refuse_other_formats(source, "hierarchy")
    hierarchy = Hierarchy(source)
    document = parse_json(source) if is_json(source) else None
    if is_obo(source) or is_obo_graph(document):
        kind, used = "an OBO ontology", ["part-of", "disjoint"]
        add_terms(hierarchy, graph_terms(hierarchy, document) if document else obo_terms(source), part_of, disjoint)
    elif is_arff(source):
        layout = choice.layout if choice.layout in (*PAIRS, "paths") else None
        kind, used = "an ARFF file", ["layout"] if layout else []
        read_arff(hierarchy, layout)
    else:
        kind, used = "this file", [*choice._fields, *(["part-of"] if document else [])]
        hierarchy = read_by_layout(source, document, choice, part_of, command)
    for flag, value in (choice._asdict() | {"part-of": part_of or None, "disjoint": disjoint or None}).items():
        if value is not None and flag not in used:
            hierarchy.warn(Place(0), f"--{flag} changes nothing for {kind}")
    if not hierarchy.parents:
        raise source.error("the hierarchy has no labels")
    return hierarchy


def _written(source: Source, names: Sequence[str], parents: dict[int, list[int]], texts: dict[int, str]) -> Hierarchy:
    """The part of a hierarchy that a model has, under the model's names."""
    written = Hierarchy(source)
    for child in sorted(parents):
        written.add(names[child], Place(0), [names[parent] for parent in parents[child]], texts.get(child, ""))
    return written


def _with_ancestors(hierarchy: Hierarchy, top_down: Sequence[str], names: Iterable[str]) -> Hierarchy:
    kept, part = set(names), Hierarchy(hierarchy.source)
    for name in reversed(top_down):
        kept.update(hierarchy.parents[name] if name in kept else ())
    for name in filter(kept.__contains__, top_down):
        part.add(name, Place(0), hierarchy.parents[name], hierarchy.descriptions.get(name, ""))
    return part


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
