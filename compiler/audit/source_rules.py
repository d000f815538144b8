"""Reads the rules of a rule file or of a compiled shield, and numbers them by a shield's columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from ...runtime.files import StrPath, file_error
from ...runtime.stored.archive import Artefact
from ...runtime.stored.format_rules import format_label, format_named
from ...runtime.stored.manifest import FORMAT, Manifest
from ...runtime.stored.rules import EXISTS, PREVIOUS, Labels, Softmax, Statement, literal_of
from ...runtime.text import printable
from ..driver.effective_options import EffectiveOptions
from ..driver.option_lines import stated_options
from ..driver.options import Options
from ..frontend.formulas import ASSUMED
from ..frontend.ir import RuleSet, columns_in
from ..frontend.reader import RuleFile
from ..frontend.source import Source, text_source
from ..passes.assumptions import split_assumptions
from ..support.diagnostics import CompileError, Diagnostic
from ..support.limits import DEFAULT_MAX_RULES, Budget

OTHER_STATEMENTS = "the statements in its manifest are not those of the rule text in its manifest"
OTHER_HEADS = "the softmax heads of the rule file are not those of the shield"

_MAX_LISTED = 60


def read_written(file: RuleFile, names: tuple[str, ...], count: int | None = None, overrides: bool = False) -> RuleSet:
    """For a user's file, never a stored text: it opens what `option labels` names, unless `names` override that.

    Otherwise `names` and `count` serve a file that has no names of its own.
    """
    if not file.declares("labels") and (overrides or "labels" not in stated_options(file)):
        options = Options(labels=names, num_labels=count) if count else Options(labels=names)
        try:
            return EffectiveOptions(file, options).rules(_ignore)
        except CompileError:
            if not file.declares("softmax"):
                raise
    return EffectiveOptions(file, Options()).rules(_ignore)


def _ignore(warning: Diagnostic) -> None:
    pass


def own_labels(manifest: Manifest) -> Labels:
    """The labels as the rules number them: without the detection column."""
    shift, labels = manifest.settings.has_detection_column, manifest.labels
    return Labels(labels.count - shift, labels.names[shift:], _moved_heads(labels, range(-shift, labels.count)))


def stored_rules(manifest: Manifest, name: str) -> RuleSet:
    """The rules that a shield enforces, numbered as in its rule file.

    The text in an older format may read differently today, so there the stored statements decide.
    """
    if rules := read_stored_text(manifest, name):
        return rules
    if manifest.format == FORMAT:
        raise file_error(name, f"its manifest is damaged: {OTHER_STATEMENTS}")
    return stored_statements(manifest, name)


def read_stored_text(manifest: Manifest, name: str) -> RuleSet | None:
    """None unless the text gives the stored labels and statements."""
    labels, stored = own_labels(manifest), (manifest.written, manifest.assumed)
    # The budget that the shield was compiled with is not stored, but it was enough for these statements.
    literals = sum(len(each.literals) + len(each.condition) for part in stored for each in part)
    with suppress(CompileError):
        file = RuleFile(text_source(name, manifest.text), manifest.includes)
        rules = file.rules(labels.names, labels.count, _ignore, Budget.of(10 * DEFAULT_MAX_RULES + literals))
        moved = on_columns(rules, manifest)
        if (rules.labels, moved.statements, moved.assumed, rules.outputs) == (labels, *stored, manifest.outputs):
            return rules
    return None


def stored_statements(manifest: Manifest, name: str) -> RuleSet:
    """Without what the detection options added: a label in each condition, and statements with no line."""
    shift, end = manifest.settings.has_detection_column, -1 if manifest.settings.detection_label else None
    enforced = (
        structs.replace(each, condition=each.condition[:end], tag="" if each.tag == ASSUMED else each.tag)
        for each in manifest.statements
        if each.line
    )
    source = Source(name, manifest.text, {key: Source(key, text) for key, text in manifest.includes.items()})
    columns = range(-shift, manifest.labels.count)
    rules = renumbered(RuleSet(source, manifest.labels, (*enforced, *manifest.assumed)), columns, own_labels(manifest))
    order = tuple(column - shift for column in manifest.order if column >= shift)
    return replace(rules, ordering={"given": order, "rev-given": order[::-1]}.get(manifest.settings.order, ()))


def heads_of(labels: Labels) -> set[tuple[int, ...]]:
    return {head.classes for head in labels.softmax}


def read_checked_manifest(path: StrPath) -> Manifest:
    """As `read_manifest`, which has no parser, and checks the rule text and the labels' names too."""
    shield = Artefact(path)
    stored_rules(shield.manifest, shield.name)
    return shield.manifest


def renumbered(rules: RuleSet, columns: Mapping[int, int] | Sequence[int], labels: Labels) -> RuleSet:
    """Moves each label to its place in `columns`. The rules keep their own heads, whichever `labels` has."""

    steps = {label: divmod(label, PREVIOUS) for label in rules.mentioned}
    moved = {label: step * PREVIOUS + (own if own == EXISTS else columns[own]) for label, (step, own) in steps.items()}
    statements = (each.with_labels(moved) for each in rules.statements)
    labels = structs.replace(labels, softmax=_moved_heads(rules.labels, columns))
    return replace(rules, labels=labels, statements=tuple(statements), ordering=())


def _moved_heads(labels: Labels, columns: Mapping[int, int] | Sequence[int]) -> tuple[Softmax, ...]:
    return tuple(
        structs.replace(head, classes=tuple(sorted(columns[each] for each in head.classes))) for head in labels.softmax
    )


def with_heads(rules: RuleSet) -> list[Statement]:
    """The statements, and for each softmax head one that makes exactly one class true."""
    return [*rules.statements, *(head.statement for head in rules.labels.softmax)]


def on_columns(rules: RuleSet, manifest: Manifest) -> RuleSet:
    """Renumbers the rules by the shield's columns, matching labels by name, and applies its detection options."""
    own, settings = own_labels(manifest), manifest.settings
    by_name = {own.unique_name(label): label for label in range(len(own.names))}
    columns = {}
    for statement in with_heads(rules):
        for label in columns_in([statement]):
            name = rules.labels.unique_name(label)
            column = by_name.get(name, own.count) if name and by_name else label
            if column >= own.count:
                message = f"the shield has no label {format_label(label, rules.labels)}"
                raise rules.source.file(statement.file).error(message, statement.line, statement.column)
            columns[label] = column + settings.has_detection_column
    shifted = (("",) if settings.has_detection_column else ()) + rules.labels.names
    rules = renumbered(rules, columns, manifest.labels if by_name else Labels(manifest.labels.count, shifted))
    rules = split_assumptions(rules, settings.fixed, _ignore)
    if not settings.detection_label:
        return rules
    detected = literal_of(0)
    statements = [structs.replace(each, condition=(*each.condition, detected)) for each in rules.statements]
    if settings.detection_forced:
        statements += [Statement(0, 1, (detected,), (literal_of(column),)) for column in sorted(rules.mentioned)]
    return replace(rules, statements=tuple(statements))


def cite(rules: RuleSet, first: Statement) -> str:
    """The place, name and text of the rule that starts with this part."""
    place = f"{rules.source.file(first.file).name}:{first.line}" if first.line else "--detection-forced"
    return f"{printable(place)}: {format_named(first, rules.labels)}"


def format_labelling(values: Sequence[bool], labels: Labels) -> str:
    """Complete, however many labels there are: it lists whichever of the true and the false are fewer."""
    side = sum(values) <= max(len(values) / 2, _MAX_LISTED)
    listed = ", ".join(format_label(label, labels) for label, value in enumerate(values) if value == side)
    return f"{'true' if side else 'false'}: {listed or 'none'}; all others {'false' if side else 'true'}"
