"""Makes room for a detection score in column 0, and for a detection label makes every rule depend on it.

--detection-label --detection-forced
0 :- 1          ->      1 :- 2, 0
                        0 :- 1
                        0 :- 2
"""

from dataclasses import replace

from msgspec import structs

from ...runtime.stored.manifest import Settings
from ...runtime.stored.rules import Labels, Statement, literal_of
from ..frontend.ir import RuleSet

_DETECTED = literal_of(0)


def add_detection(rules: RuleSet, settings: Settings) -> RuleSet:
    if not settings.has_detection_column:
        return rules
    extra = (_DETECTED,) if settings.detection_label else ()
    statements = [_moved(statement, extra) for statement in rules.statements]
    if settings.detection_forced:
        statements += [Statement(0, 1, (_DETECTED,), (literal_of(label + 1),)) for label in sorted(rules.mentioned)]
    names = rules.labels.names
    heads = (structs.replace(head, classes=tuple(each + 1 for each in head.classes)) for head in rules.labels.softmax)
    return replace(
        rules,
        labels=Labels(rules.labels.count + 1, ("", *names) if names else (), tuple(heads)),
        statements=tuple(statements),
        ordering=tuple(label + 1 for label in rules.ordering),
        has_detection_column=True,
        assumed=tuple(_moved(statement) for statement in rules.assumed),
    )


def _moved(statement: Statement, extra: tuple[int, ...] = ()) -> Statement:
    literals, condition = _shifted(statement.literals), _shifted(statement.condition)
    return structs.replace(statement, literals=literals, condition=condition + extra)


def _shifted(literals: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(literal + literal_of(1) for literal in literals)
