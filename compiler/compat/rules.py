"""PiShield's `Constraint` and `Clause`, and their conversion to and from shieldc's rules."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shieldc.compat.literals import Literal, literal_from, literal_number, values_of
from shieldc.compiler.frontend.ir import RuleSet
from shieldc.compiler.frontend.reader import read_rules
from shieldc.compiler.frontend.source import Source, text_source
from shieldc.compiler.passes.normalise import clauses_of
from shieldc.runtime.errors import ShieldError
from shieldc.runtime.stored.format_rules import format_place
from shieldc.runtime.stored.rules import Labels, Rule, Statement

Matrix = NDArray[Any]
_Item = TypeVar("_Item")


@dataclass(order=True, unsafe_hash=True)
class Constraint:
    """A rule with a head: `Constraint("1 :- 0 n2")`, or `Constraint(head, body)` of literals."""

    head: Literal
    body: frozenset[Literal]

    def __init__(self, *args: Any) -> None:
        match args:
            case Literal() as head, Iterable() as body:
                self.head, self.body = head, frozenset(checked_list(Literal, body))
            case [str(text)]:
                read = read_rules(text_source("<constraint>", text), (), None, warn=lambda diagnostic: None)
                if len(read.statements) != 1 or read.statements[0].bound:
                    raise ShieldError(f'expected one rule such as "1 :- 0 n2", found {text!r}')
                (parsed,) = constraints_of(read.statements)
                self.head, self.body = parsed.head, parsed.body
            case _:
                raise ShieldError("expected the text of a rule, or a head and a body of literals")

    def atoms(self) -> set[int]:
        return {each.atom for each in (self.head, *self.body)}

    def head_encoded(self, num_classes: int) -> tuple[Matrix, Matrix]:
        return _encoded([self.head], num_classes, np.float64)

    def body_encoded(self, num_classes: int) -> tuple[Matrix, Matrix]:
        """Returns two multi-hot vectors: the body's positive labels, and its negated ones."""
        return _encoded(self.body, num_classes, np.int64)

    def where(self, cond: Any, opt1: Any, opt2: Any) -> Any:
        """Returns `opt1` where `cond` is 1, and `opt2` where it is 0."""
        return cond * opt1 + (1 - cond) * opt2

    def coherent_with(self, preds: Any) -> Matrix:
        """For each row, whether the head's value is at least the body's."""
        values = values_of([self.head, *self.body], preds)
        is_coherent: Matrix = values[0] >= (values[1:].min(0) if self.body else 1)
        return is_coherent

    def __str__(self) -> str:
        return f"{self.head} :- {' '.join(map(str, sorted(self.body)))}"

    def __repr__(self) -> str:
        return f"Constraint({str(self)!r})"


class Clause:
    """A rule without a head, of which one literal must be true: `Clause("1 n0 2")`, or of a list of literals."""

    def __init__(self, literals: str | Iterable[Literal]) -> None:
        listed = list(map(Literal, literals.split())) if isinstance(literals, str) else checked_list(Literal, literals)
        self.literals = frozenset(listed)

    @classmethod
    def from_constraint(cls, constraint: Constraint) -> "Clause":
        return cls([constraint.head, *(each.neg() for each in constraint.body)])

    @classmethod
    def random(cls, num_classes: int) -> "Clause":
        """Draws a clause of fewer than `num_classes` different labels, with NumPy's global generator."""
        if num_classes < 2:
            raise ShieldError(f"a random clause needs at least 2 labels, found {num_classes}")
        atoms = np.random.randint(0, num_classes, np.random.randint(1, num_classes))
        plain = atoms[np.random.randint(0, 2, len(atoms)) == 1]
        return cls([Literal(atom, atom in plain) for atom in atoms])

    def atoms(self) -> set[int]:
        return {each.atom for each in self}

    def shift_add_n0(self) -> "Clause":
        """Shifts each label up by one, and makes the clause apply only where the new label 0 is true."""
        return Clause([*(Literal(each.atom + 1, each.positive) for each in self), Literal(0, False)])

    def fix_head(self, head: Literal) -> Constraint:
        if head not in self.literals:
            raise ShieldError(f"{head} is not a literal of the clause {self}")
        return Constraint(head, [each.neg() for each in self if each != head])

    def always_true(self) -> bool:
        return len(self.atoms()) < len(self)

    def always_false(self) -> bool:
        return not self.literals

    def is_subset(self, other: "Clause") -> bool:
        return self.literals <= other.literals

    def resolution_on(self, other: "Clause", literal: Literal) -> "Clause | None":
        """Returns the resolvent on that literal's label, or None if it is a tautology."""
        joined = Clause((self.literals | other.literals) - {literal, literal.neg()})
        return None if joined.always_true() else joined

    def resolution(self, other: "Clause", literal: Literal | None = None) -> "Clause | None":
        """As `resolution_on`, by default on a label that the two hold with opposite signs. None if there is none."""
        literal = literal or next((each for each in self if each.neg() in other.literals), None)
        return None if literal is None else self.resolution_on(other, literal)

    def coherent_with(self, preds: Any) -> Matrix:
        """For each row, whether some literal's value is above 0.5."""
        return np.asarray((values_of(list(self), preds) > 0.5).any(0))

    def __len__(self) -> int:
        return len(self.literals)

    def __iter__(self) -> Iterator[Literal]:
        return iter(self.literals)

    def __str__(self) -> str:
        return " ".join(map(str, sorted(self)))

    def __repr__(self) -> str:
        return f"Clause({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Clause) and self.literals == other.literals

    def __hash__(self) -> int:
        return hash(self.literals)


def checked_list(kind: type[_Item], items: Any) -> list[_Item]:
    listed = list(items) if isinstance(items, Iterable) else [items]
    for item in listed:
        if not isinstance(item, kind):
            raise ShieldError(f"expected a list of {kind.__name__} objects, found {type(item).__name__}")
    return listed


def coherence(rules: Sequence[Constraint | Clause], preds: Any) -> Matrix:
    return np.array([each.coherent_with(preds) for each in rules], bool).reshape(len(rules), len(preds)).T


def constraints_of(statements: Iterable[Statement]) -> Iterator[Constraint]:
    """Converts statements to constraints. Groups are expanded, and a clause's first literal becomes its head."""
    for statement in statements:
        for clause in clauses_of(statement) if statement.bound else [statement.literals + statement.escapes]:
            if not clause:
                raise ShieldError(f"no labels can obey the rule on {format_place(statement)}")
            yield constraint_of(Rule(clause[0], tuple(each ^ 1 for each in clause[1:]), ()))


def constraint_of(rule: Rule) -> Constraint:
    return Constraint(literal_from(rule.head), map(literal_from, rule.body))


def rule_of(constraint: Constraint, origin: int = 0) -> Rule:
    return Rule(literal_number(constraint.head), tuple(sorted(map(literal_number, constraint.body))), (origin,))


def rule_set_of(constraints: Sequence[Constraint], num_labels: int) -> RuleSet:
    """Converts constraints to a rule set with one on each line, so that errors can cite them."""
    rules = map(rule_of, constraints)
    statements = tuple(Statement(line, 1, (rule.head,), rule.body) for line, rule in enumerate(rules, 1))
    return RuleSet(Source("<rules>", "\n".join(map(str, constraints))), Labels(num_labels), statements)


def check_atoms(atoms: Iterable[int], num_classes: int) -> None:
    if (highest := max(atoms, default=-1)) >= num_classes:
        raise ShieldError(f"the rules mention label {highest}, so num_classes must be more than {num_classes}")


def _encoded(literals: Iterable[Literal], num_classes: int, dtype: type) -> tuple[Matrix, Matrix]:
    check_atoms((each.atom for each in literals), num_classes)
    flags: Matrix = np.zeros((2, num_classes), dtype)
    for each in literals:
        flags[int(each.positive), each.atom] = 1
    return flags[1], flags[0]
