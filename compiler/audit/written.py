"""The rules as their author wrote them, read afresh from a file or from the text in an artefact."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from ...runtime.files import StrPath, file_error
from ...runtime.stored.archive import Artefact
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Labels, Statement, is_negated, label_of, literal_of
from ..diagnostics import CompileError
from ..frontend.reader import read_rules
from ..frontend.source import Source, text_source
from ..ir import RuleSet
from ..spelling import printable, spell_label, spell_statement

OTHER_STATEMENTS = "the statements in its manifest are not those of the rule text in its manifest"

_DECLARATION = re.compile(r"\W*labels\b", re.IGNORECASE)
_MOST_LISTED = 60


def read_written(source: Source, names: tuple[str, ...], count: int | None = None) -> RuleSet:
    """`names` serve a file that declares none of its own."""
    if any(map(_DECLARATION.match, source.lines)):
        return read_rules(source, (), None, lambda warning: None)
    return read_rules(source, names, count, lambda warning: None)


def own_labels(manifest: Manifest) -> Labels:
    """The labels as the rules number them: without the detection column."""
    shift = manifest.settings.has_detection_column
    return Labels(manifest.labels.count - shift, manifest.labels.names[shift:])


def stored_rules(manifest: Manifest, name: str) -> RuleSet:
    labels = own_labels(manifest)
    return read_rules(text_source(name, manifest.text), labels.names, labels.count, lambda warning: None)


def enforced_rules(shield: Artefact) -> RuleSet:
    """The rule text that a shield carries. It is refused unless that text is what its plan enforces."""
    manifest = shield.manifest
    with suppress(CompileError):
        rules = stored_rules(manifest, shield.name)
        if on_columns(rules, manifest).statements == manifest.statements:
            return rules
    raise file_error(shield.name, f"its manifest is damaged: {OTHER_STATEMENTS}")


def read_faithful_manifest(path: StrPath) -> Manifest:
    """As `read_manifest`, which has no parser, and checks the rule text and the labels' names too."""
    shield = Artefact(path)
    enforced_rules(shield)
    return shield.manifest


def renumbered(rules: RuleSet, columns: Mapping[int, int] | Sequence[int], labels: Labels) -> RuleSet:
    def moved(literals: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(literal_of(columns[label_of(literal)], is_negated(literal)) for literal in literals)

    statements = (
        structs.replace(each, literals=moved(each.literals), condition=moved(each.condition))
        for each in rules.statements
    )
    return replace(rules, labels=labels, statements=tuple(statements), ordering=())


def on_columns(rules: RuleSet, manifest: Manifest) -> RuleSet:
    """What the rules ask of this shield's tensors: labels matched by name, and its detection options applied."""
    own, settings = own_labels(manifest), manifest.settings
    by_name = {name: label for label, name in enumerate(own.names)}
    columns = {}
    for origin, statement in enumerate(rules.statements):
        for label in statement.labels:
            name = rules.labels.name(label)
            column = by_name.get(name, own.count) if name and by_name else label
            if column >= own.count:
                raise rules.error(f"the shield has no label {spell_label(label, rules.labels)}", [origin], "")
            columns[label] = column + settings.has_detection_column
    shifted = ("",) * settings.has_detection_column + rules.labels.names
    rules = renumbered(rules, columns, manifest.labels if by_name else Labels(manifest.labels.count, shifted))
    if not settings.detection_label:
        return rules
    detected = literal_of(0)
    statements = [structs.replace(each, condition=(*each.condition, detected)) for each in rules.statements]
    if settings.detection_forced:
        statements += [Statement(0, 1, (detected,), (literal_of(column),)) for column in sorted(columns.values())]
    return replace(rules, statements=tuple(statements))


def cite(rules: RuleSet, statement: Statement) -> str:
    place = f"{rules.source.name}:{statement.line}" if statement.line else "--detection-forced"
    return f"{printable(place)}: {spell_statement(statement, rules.labels)}"


def spell_labelling(values: Sequence[bool], labels: Labels) -> str:
    """Complete, however many labels there are: it lists whichever of the true and the false are fewer."""
    side = sum(values) <= max(len(values) / 2, _MOST_LISTED)
    listed = ", ".join(spell_label(label, labels) for label, value in enumerate(values) if value == side)
    return f"{'true' if side else 'false'}: {listed or 'none'}; all others {'false' if side else 'true'}"
