"""The rules as their author wrote them, read afresh from a file or from the text in an artefact."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from ...runtime.files import StrPath, file_error
from ...runtime.stored.archive import Artefact
from ...runtime.stored.format_rules import format_label, format_named
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Labels, Softmax, Statement, is_negated, label_of, literal_of
from ...runtime.text import printable
from ..driver.effective_options import EffectiveOptions
from ..driver.option_lines import stated_options
from ..driver.options import Options
from ..frontend.ir import RuleSet
from ..frontend.reader import RuleFile
from ..frontend.source import text_source
from ..passes.assumptions import split_assumptions
from ..support.diagnostics import CompileError, Diagnostic
from ..support.limits import DEFAULT_MAX_RULES, Budget

OTHER_STATEMENTS = "the statements in its manifest are not those of the rule text in its manifest"
OTHER_HEADS = "the softmax heads of the rule file are not those of the shield"

_MOST_LISTED = 60


def read_written(file: RuleFile, names: tuple[str, ...], count: int | None = None, overrides: bool = False) -> RuleSet:
    """For a user's file, never a stored text: it opens what `option labels` names, unless `names` override that.

    Otherwise `names` and `count` serve a file that has no names of its own.
    """
    if not file.declares_labels and (overrides or "labels" not in stated_options(file)):
        try:
            return EffectiveOptions(
                file, Options(labels=names, num_labels=count) if count else Options(labels=names)
            ).rules(_ignore)
        except CompileError:
            if not file.declares_classes:
                raise
    return EffectiveOptions(file, Options()).rules(_ignore)


def _ignore(warning: Diagnostic) -> None:
    pass


def own_labels(manifest: Manifest) -> Labels:
    """The labels as the rules number them: without the detection column."""
    shift, labels = manifest.settings.has_detection_column, manifest.labels
    return Labels(labels.count - shift, labels.names[shift:], _moved_heads(labels, range(-shift, labels.count)))


def stored_rules(manifest: Manifest, name: str) -> RuleSet:
    labels = own_labels(manifest)
    # The budget that the shield was compiled with is not stored, but it was enough for these statements.
    literals = sum(len(each.literals) + len(each.condition) for each in manifest.statements + manifest.assumed)
    return stored_file(manifest, name).rules(
        labels.names, labels.count, _ignore, Budget.of(10 * DEFAULT_MAX_RULES + literals)
    )


def stored_file(manifest: Manifest, name: str) -> RuleFile:
    return RuleFile(text_source(name, manifest.text), manifest.includes, is_plain=manifest.format == 1)


def enforced_rules(shield: Artefact) -> RuleSet:
    """The rule text that a shield carries. It is refused unless that text is what its plan enforces."""
    manifest = shield.manifest
    with suppress(CompileError):
        rules = stored_rules(manifest, shield.name)
        if is_faithful(on_columns(rules, manifest), manifest):
            return rules
    raise file_error(shield.name, f"its manifest is damaged: {OTHER_STATEMENTS}")


def is_faithful(rules: RuleSet, manifest: Manifest) -> bool:
    """Whether the manifest holds the statements and heads of its own text, read onto its columns."""
    stored = manifest.statements, manifest.assumed, manifest.labels.softmax
    return (rules.statements, rules.assumed, rules.labels.softmax) == stored


def heads_of(labels: Labels) -> set[tuple[int, ...]]:
    return {head.classes for head in labels.softmax}


def read_faithful_manifest(path: StrPath) -> Manifest:
    """As `read_manifest`, which has no parser, and checks the rule text and the labels' names too."""
    shield = Artefact(path)
    enforced_rules(shield)
    return shield.manifest


def renumbered(rules: RuleSet, columns: Mapping[int, int] | Sequence[int], labels: Labels) -> RuleSet:
    """The rules keep their own heads, whichever `labels` has."""

    def moved(literals: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(literal_of(columns[label_of(literal)], is_negated(literal)) for literal in literals)

    statements = (
        structs.replace(each, literals=moved(each.literals), condition=moved(each.condition))
        for each in rules.statements
    )
    labels = structs.replace(labels, softmax=_moved_heads(rules.labels, columns))
    return replace(rules, labels=labels, statements=tuple(statements), ordering=())


def _moved_heads(labels: Labels, columns: Mapping[int, int] | Sequence[int]) -> tuple[Softmax, ...]:
    return tuple(
        structs.replace(head, classes=tuple(sorted(columns[each] for each in head.classes))) for head in labels.softmax
    )


def with_heads(rules: RuleSet) -> list[Statement]:
    """All that is true of a valid labelling: also what each head says, whether or not a rule mentions it."""
    return [*rules.statements, *(head.statement for head in rules.labels.softmax)]


def on_columns(rules: RuleSet, manifest: Manifest) -> RuleSet:
    """What the rules ask of this shield's tensors: labels matched by name, and its detection options applied."""
    own, settings = own_labels(manifest), manifest.settings
    by_name = {own.unique_name(label): label for label in range(len(own.names))}
    columns = {}
    for statement in with_heads(rules):
        for label in statement.labels:
            name = rules.labels.unique_name(label)
            column = by_name.get(name, own.count) if name and by_name else label
            if column >= own.count:
                message = f"the shield has no label {format_label(label, rules.labels)}"
                raise rules.source.file(statement.file).error(message, statement.line, statement.column)
            columns[label] = column + settings.has_detection_column
    shifted = (("",) if settings.has_detection_column else ()) + rules.labels.names
    rules = renumbered(rules, columns, manifest.labels if by_name else Labels(manifest.labels.count, shifted))
    if manifest.format > 1:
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
    side = sum(values) <= max(len(values) / 2, _MOST_LISTED)
    listed = ", ".join(format_label(label, labels) for label, value in enumerate(values) if value == side)
    return f"{'true' if side else 'false'}: {listed or 'none'}; all others {'false' if side else 'true'}"
