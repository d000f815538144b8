"""Writes suggested rules as a file that compiles, with none that follows from the others."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from ...runtime.stored.format_rules import format_label, format_statement
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Labels, Statement, literal_of
from ..audit.boolean_circuit import Logic, OverBudget
from ..driver.pipeline import compile_source
from ..frontend.source import text_source
from ..hierarchies.rule_text import label_lines
from ..repairs.job import Observer
from ..support.diagnostics import CompileError
from .observed import Rule
from .selecting import Progress

# Of the solver, for each rule. One that it cannot settle is kept.
_MOST_STEPS = 1_000_000


@dataclass(frozen=True)
class RuleWriter:
    """`columns` has the column of each label that a rule numbers."""

    labels: Labels
    columns: Sequence[int]
    is_logits: bool

    def opening(self) -> list[str]:
        declared = label_lines(self.labels.names) if self.labels.names else [f"option num-labels {self.labels.count}"]
        return [*declared, *(["option scores logits"] if self.is_logits else [])]

    def statement(self, rule: Rule) -> Statement:
        members = tuple(sorted(literal_of(self.columns[member]) for member in rule.members))
        condition = () if rule.condition is None else (literal_of(self.columns[rule.condition]),)
        if rule.bound == "at most" and len(members) == 2:
            return Statement(0, 0, tuple(member ^ 1 for member in members))
        return Statement(0, 0, members, condition, rule.bound if len(members) > 1 else None)

    def lines(self, rules: Sequence[Rule]) -> Iterator[tuple[str, list[Rule]]]:
        """Each line, and its rules: an equivalence has two."""
        waiting = set(rules)
        for rule in (each for each in rules if each in waiting):
            converse = Rule(rule.bound, (rule.condition or 0,), rule.members[0])
            if rule.condition is not None and len(rule.members) == 1 and converse in waiting:
                waiting.remove(converse)
                both = sorted(self.columns[each] for each in (*rule.members, *converse.members))
                yield " <-> ".join(format_label(column, self.labels) for column in both), [rule, converse]
            else:
                yield format_statement(self.statement(rule), self.labels), [rule]

    def compiled(self, rules: Iterable[Rule]) -> Manifest:
        lines = [*self.opening(), *(format_statement(self.statement(rule), self.labels) for rule in rules)]
        return compile_source(text_source("<suggested>", "\n".join(lines)), {}, Observer(lambda warning: None))

    def that_compile(self, rules: list[Rule]) -> tuple[list[Rule], Manifest]:
        """Where nearest repair would be too large, groups lose their `at least`: first those with a condition."""
        for keeps_roots in True, False:
            with suppress(CompileError):
                if (manifest := self.compiled(rules)).settings.repair == "nearest":
                    return rules, manifest
            is_kept = (len(each.members) == 1 or (keeps_roots and each.condition is None) for each in rules)
            rules = [
                rule if kept else Rule("at most", rule.members)
                for rule, kept in zip(rules, is_kept, strict=True)
                if kept or rule.bound != "at least"
            ]
        return rules, self.compiled(rules)

    def irredundant(self, rules: list[Rule], progress: Progress) -> list[Rule]:
        """From the last rule to the first, drops each that follows from those that are left."""
        logic, kept = Logic(self.labels.count), []
        holding = [logic.holds(self.statement(rule), logic.labels) for rule in rules]
        earlier = list(accumulate(holding, lambda *both: logic.all_of(both), initial=logic.true))
        for number in progress(range(len(rules))[::-1], "dropping redundant rules"):
            logic.allow(_MOST_STEPS)
            with suppress(OverBudget):
                if not logic.example(earlier[number], -holding[number]):
                    continue
            logic.require(holding[number])
            kept.append(rules[number])
        return kept[::-1]
