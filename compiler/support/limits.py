"""Sizes past which input is refused rather than left to exhaust the machine. docs/limits.md lists them."""

from dataclasses import dataclass

from ...runtime.stored.plan import MAX_LABELS as MAX_LABELS

MAX_FILE_BYTES = 64 << 20
# A range is a few bytes long however many labels it holds, so the size of a file does not bound them.
MAX_LABELS_IN_RANGES = 5_000_000
MAX_INCLUDE_DEPTH = 64
MAX_FORMULA_DEPTH = 100
DEFAULT_MAX_RULES = 1_000_000
# A SAT question that takes more conflicts than this is left open; resolution still decides satisfiability.
SAT_CONFLICTS = 100_000

# Long clauses would fill memory, and redundant resolvents take hours, well before there are too many rules.
_LITERALS_PER_RULE = 6
_STEPS_PER_RULE = 30
# A derived rule cites every statement that it follows from, which along a chain is quadratic.
_ORIGINS_PER_RULE = 100


@dataclass
class CostlyOrder(Exception):
    """A label order takes more steps than the budget has. `origin` numbers the statement to cite."""

    message: str
    origin: int


@dataclass(frozen=True)
class Budget:
    """What one compilation may use. It is counted, not timed, so that every machine refuses the same files."""

    rules: int
    literals: int
    steps: int
    origins: int

    @classmethod
    def of(cls, max_rules: int) -> "Budget":
        scale = max(max_rules, DEFAULT_MAX_RULES)
        return cls(max_rules, scale * _LITERALS_PER_RULE, scale * _STEPS_PER_RULE, scale * _ORIGINS_PER_RULE)

    def passed(self, rules: int, literals: int, steps: int = 0, origins: int = 0) -> str:
        """The limit that these amounts pass, in words; empty if they fit."""
        if rules > self.rules:
            return f"the limit of {self.rules:,} rules (--max-rules)"
        if literals > self.literals:
            return f"the limit of {self.literals:,} literals in all rules (it grows with --max-rules)"
        if steps > self.steps:
            return f"the limit of {self.steps:,} steps of resolution (it grows with --max-rules)"
        if origins > self.origins:
            return f"the limit of {self.origins:,} lines cited by all rules (it grows with --max-rules)"
        return ""
