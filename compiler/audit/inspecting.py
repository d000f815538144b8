"""`shieldc inspect`: a compiled file's summary, strata and JSON. It runs nothing in the file, and checks no claim."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from ...runtime.stored.format_rules import (
    format_label,
    format_lines,
    format_name,
    format_place,
    format_rule,
    format_softmax,
    format_statement,
    format_written,
)
from ...runtime.stored.manifest import Manifest, Settings, digest
from ...runtime.stored.rules import Head, Labels, Rule, Statement, first_parts, rule_numbers, written_rules
from ...runtime.stored.sequences import Chain
from ...runtime.text import abridged, counted, printable
from ..driver import summary as notes
from ..repairs import repair_of

VIEW_VERSION = 1

_NAMES_IN_SUMMARY = 8


class StatementView(Struct, frozen=True, omit_defaults=True):
    rule: str
    line: int
    tag: str
    name: str = ""
    file: str = ""
    # What a formula became.
    clauses: list[str] = []


class IncludeView(Struct, frozen=True):
    file: str
    sha256: str
    text: str


class RuleView(Struct, frozen=True):
    rule: str
    statements: tuple[int, ...]
    lines: list[int]
    derived: bool
    split_into: list[str]


class HeadView(Struct, frozen=True):
    label: str
    column: int
    split_on: str | None
    rules: list[RuleView]


class StageView(Struct, frozen=True):
    name: str
    computes: str
    nodes: int
    steps: int


class SoftmaxView(Struct, frozen=True, omit_defaults=True):
    name: str | None
    line: int
    classes: list[str]
    columns: tuple[int, ...]
    file: str = ""


class OutputView(Struct, frozen=True, omit_defaults=True):
    name: str
    formula: str
    line: int
    file: str = ""


class ChainView(Struct, frozen=True):
    """A state is its true labels. The other fields hold the numbers of states."""

    states: list[str]
    first: tuple[int, ...]
    last: tuple[int, ...]
    after: list[tuple[int, ...]]


class ShieldView(Struct, frozen=True, omit_defaults=True):
    """The output of --json. docs/audit.md promises that its fields keep their names and meanings."""

    view: int
    format: int
    versions: dict[str, str]
    sha256: str
    size: dict[str, int]
    options: Settings
    labels: list[str | None]
    softmax: list[SoftmaxView]
    order: list[str]
    core: list[str]
    statements: list[StatementView]
    strata: list[list[HeadView]]
    circuit: list[StageView]
    text: str
    includes: list[IncludeView] = []
    assumed: list[StatementView] = []
    outputs: list[OutputView] = []
    linked: list[StatementView] = []
    chains: list[ChainView] = []


def view_of(manifest: Manifest) -> ShieldView:
    labels, numbers = manifest.labels, rule_numbers(manifest.statements)
    return ShieldView(
        view=VIEW_VERSION,
        format=manifest.format,
        versions=manifest.versions,
        sha256=manifest.sha256,
        size=_size(manifest),
        options=manifest.settings,
        labels=[labels.name(label) or None for label in range(labels.count)],
        softmax=[
            SoftmaxView(
                head.name or None,
                head.line,
                [format_label(each, labels) for each in head.classes],
                head.classes,
                head.file,
            )
            for head in labels.softmax
        ],
        order=[format_label(label, labels) for label in manifest.order],
        core=_core(manifest),
        statements=list(_statement_views(manifest.statements, labels)),
        strata=[[_head_view(head, manifest, numbers) for head in heads] for heads in manifest.strata],
        circuit=stages(manifest),
        text=manifest.text,
        includes=[IncludeView(file, digest(text), text) for file, text in manifest.includes.items()],
        assumed=list(_statement_views(manifest.assumed, labels)),
        outputs=[OutputView(each.name, each.formula, each.line, each.file) for each in manifest.outputs if each.name],
        linked=list(_statement_views(manifest.linked, labels)),
        chains=[_chain_view(chain, labels) for chain in (manifest.sequence.chains if manifest.sequence else ())],
    )


def _chain_view(chain: Chain, labels: Labels) -> ChainView:
    states = [", ".join(format_label(label, labels) for label in state) or "none" for state in chain.states]
    return ChainView(states, chain.first, chain.last, [chain.sets[each] for each in chain.after])


def _statement_views(statements: Sequence[Statement], labels: Labels) -> Iterator[StatementView]:
    for parts in written_rules(statements):
        first = statements[parts.start]
        clauses = [format_statement(statements[part], labels) for part in parts] if first.formula else []
        yield StatementView(format_written(first, labels), first.line, first.tag, first.name, first.file, clauses)


def stages(manifest: Manifest) -> list[StageView]:
    """The stages of a circuit that has no strata of rules."""
    return [
        StageView(name, computes, sum(step.size for step in steps), len(steps))
        for name, computes, steps in repair_of(manifest).stages()
    ]


def _head_view(head: Head, manifest: Manifest, numbers: Sequence[int]) -> HeadView:
    rules = [_rule_view(rule, head, manifest, numbers) for rule in head.rules]
    pivot = head.pivot if any(rule.split_into for rule in rules) else None
    split_on = None if pivot is None else format_label(pivot, manifest.labels)
    return HeadView(format_label(head.label, manifest.labels), head.label, split_on, rules)


def _rule_view(rule: Rule, head: Head, manifest: Manifest, numbers: Sequence[int]) -> RuleView:
    halves = Head(head.label, (rule,), head.pivot).split_rules() if head.splits(rule) else ()
    return RuleView(
        rule=format_rule(rule, manifest.labels),
        statements=tuple(dict.fromkeys(numbers[origin] for origin in rule.origins)),
        lines=sorted({manifest.statements[origin].line for origin in rule.origins}),
        derived=_is_derived(rule),
        split_into=[format_rule(half, manifest.labels) for half in halves],
    )


def _is_derived(rule: Rule) -> bool:
    return len(rule.origins) > 1


def _core(manifest: Manifest) -> list[str]:
    core = dict.fromkeys(notes.core_of(manifest))
    return [format_label(label, manifest.labels) for label in manifest.order or core if label in core]


def _size(manifest: Manifest) -> dict[str, int]:
    heads, circuit = [head for stratum in manifest.strata for head in stratum], stages(manifest)
    return {
        "labels": manifest.labels.count,
        "statements": len(first_parts(manifest.written)),
        "rules": manifest.num_rules,
        "derived_rules": sum(_is_derived(rule) for head in heads for rule in head.rules),
        "split_rules": sum(head.splits(rule) for head in heads for rule in head.rules),
        "heads": len(heads),
        "strata": len(manifest.strata),
        "nodes": sum(stage.nodes for stage in circuit),
        "steps": sum(stage.steps for stage in circuit) or sum(map(len, manifest.plan.correct.strata)),
    }


def summary(manifest: Manifest) -> list[tuple[str, str]]:
    rules, overall, *options = notes.summary(manifest)
    names = [format_label(label, manifest.labels) for label in range(manifest.labels.count)]
    return [
        rules,
        ("labels", abridged(names, _NAMES_IN_SUMMARY)),
        overall,
        ("compiled", _compiled(manifest)),
        *options,
        ("format", f"version {manifest.format}"),
    ]


def _compiled(manifest: Manifest) -> str:
    size = _size(manifest)
    if circuit := stages(manifest):
        heads = [counted(size["heads"], "head")] if size["heads"] else []
        parts = ", ".join(heads + [f"{counted(each.nodes, 'node')} for {each.name}" for each in circuit if each.nodes])
    else:
        parts = (
            f"{counted(size['heads'], 'head')}, {counted(size['derived_rules'], 'derived rule')}, "
            f"{counted(size['split_rules'], 'split rule')}"
        )
    return f"{parts or 'no nodes'}; {counted(size['steps'], 'step')} deep"


def summary_text(manifest: Manifest) -> str:
    facts = summary(manifest)
    width = max(len(name) for name, _ in facts)
    return "\n".join(f"{name.ljust(width)}  {value}" for name, value in facts)


def strata_text(manifest: Manifest) -> str:
    view, written = view_of(manifest), first_parts(manifest.statements)
    lines = [f"core: {counted(len(view.core), 'label')}, corrected by no rule", *(f"  {name}" for name in view.core)]
    for number, heads in enumerate(view.strata, 1):
        rules = sum(len(head.rules) for head in heads)
        lines += ["", f"stratum {number}: {counted(len(heads), 'head')}, {counted(rules, 'rule')}"]
        for head in heads:
            lines += _head_lines(head, written)
    if view.circuit:
        lines += _circuit_lines(view, manifest)
    elif formulas := [pair for pair in zip(view.statements, written, strict=True) if pair[0].clauses]:
        lines += ["", f"{counted(len(formulas), 'formula')}, as clauses", *_statement_lines(formulas)]
    if view.linked:
        lines += ["", f"{counted(len(view.linked), 'statement')} along the steps, enforced by the best path"]
        lines += _statement_lines(zip(view.linked, first_parts(manifest.linked), strict=True))
        lines += (line for chain in view.chains for line in _chain_lines(chain))
    if view.assumed:
        lines += [
            "",
            f"{counted(len(view.assumed), 'assumption')}: a row that breaks one is refused, or comes back NaN",
        ]
        lines += _statement_lines(zip(view.assumed, first_parts(manifest.assumed), strict=True))
    if view.outputs:
        lines += ["", counted(len(view.outputs), "output")]
        lines += (f"  {format_name(each.name)} = {printable(each.formula)}" for each in view.outputs)
    return "\n".join(lines)


def _chain_lines(chain: ChainView) -> Iterator[str]:
    yield from ("", f"a path through {counted(len(chain.states), 'state')}, each given by its true labels")
    for number, (state, after) in enumerate(zip(chain.states, chain.after, strict=True)):
        earlier = "any" if len(after) == len(chain.states) else ", ".join(map(str, after)) or "none"
        ends = (number not in chain.first) * "; never first" + (number not in chain.last) * "; never last"
        yield f"  {number}: {state}  # after {earlier}{ends}"


def _circuit_lines(view: ShieldView, manifest: Manifest) -> Iterator[str]:
    yield from ("", f"{manifest.settings.repair} repair decides the labels in these stages")
    for stage in view.circuit:
        size = f"{counted(stage.nodes, 'node')} in {counted(stage.steps, 'step')}; " if stage.nodes else ""
        yield f"  {stage.name}: {size}{stage.computes}"
    yield from ("", f"its labellings obey {counted(len(view.statements), 'statement')}")
    yield from _statement_lines(zip(view.statements, first_parts(manifest.statements), strict=True))
    if heads := manifest.labels.softmax:
        yield from ("", "and have one class of each softmax head")
        yield from (f"  {format_softmax(head, manifest.labels)}  # {format_place(head.statement)}" for head in heads)


def _statement_lines(statements: Iterable[tuple[StatementView, Statement]]) -> Iterator[str]:
    for view, first in statements:
        yield f"  {view.rule}  # {format_place(first)}"
        yield from (f"    {clause}" for clause in view.clauses)


def _head_lines(head: HeadView, written: Sequence[Statement]) -> Iterator[str]:
    yield f"  {head.label}"
    for rule in head.rules:
        source = ("derived from " if rule.derived else "") + format_lines(rule.statements, written)
        yield f"    {rule.rule}  # {source}" + (f"; split on {head.split_on} into" if rule.split_into else "")
        yield from (f"      {half}" for half in rule.split_into)


def json_text(manifest: Manifest) -> str:
    # JSON allows raw C1 controls and direction overrides in a string; `printable` gives their JSON escapes.
    return _printable_lines(msgspec.json.format(msgspec.json.encode(view_of(manifest))).decode().split("\n"))


def source_text(source: bytes) -> str:
    """With whatever could fool a reader escaped."""
    return _printable_lines(source.decode(errors="backslashreplace").split("\n"))


def _printable_lines(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))
