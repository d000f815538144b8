"""The plan: straight-line programs of wide steps, from which every target is generated.

A program works on a table of slots, each holding one value for every row of the batch. The first slots are
loaded from the scores and corrected in place; the others hold negations and partial bounds.
"""

from typing import Annotated, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType

from .rules import Natural, Naturals

# No stored plan has the last three. The soft ones, such as log(exp(a) + exp(b)), are for likelihoods.
Op = Literal["min", "max", "not", "add", "sub", "exclude", "running_max", "soft_min", "soft_max"]
OPS: tuple[Op, ...] = get_args(Op)
_OPERANDS = {"not": 1, "add": 2, "sub": 2, "exclude": 2, "running_max": 0, "soft_min": 0, "soft_max": 0}

# A fact is a bound by this logit. Optimal repair holds its output within it.
LOGIT_LIMIT = 30.0
# Gradient keys (templates/torch/trace.py.j2) can name fewer than 2**19 columns.
MAX_LABELS = 500_000


class Step(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """For each i, slot `out + i` becomes `op` of the slots `args[0][i]`, `args[1][i]` and so on.

    Two ops work in order, and `args[1][i]` is an earlier result of the step. In `running_max` it is a fixed distance
    back, and the first few repeat `args[0][i]`. In `exclude` it is the result just before, or its own for the first
    member of a clique: `args[0][i]` is then held below the negation of each earlier member's result.
    """

    op: Op
    out: Natural
    args: Annotated[tuple[Naturals, ...], Meta(min_length=1)]

    @property
    def size(self) -> int:
        return len(self.args[0])


class Program(Struct, frozen=True, forbid_unknown_fields=True):
    slots: Natural
    # The column loaded into each of the first slots. The first `ruled` of them are the labels in some rule.
    columns: Naturals
    ruled: Natural
    strata: tuple[tuple[Step, ...], ...]
    # With a goal, the slots after those hold the lowest, then the highest, key that these labels may take.
    floors: Naturals = ()
    ceilings: Naturals = ()
    # For optimal repair, the slots after the columns hold these, and stratum 1 leaves the least cost in `cost`.
    constants: tuple[Annotated[float, Meta(ge=-1e30, le=1e30)], ...] = ()
    cost: Natural = 0

    def is_well_formed(self, num_labels: int) -> bool:
        """Whether every label is loaded once and every step stays inside the table."""
        steps = [step for stratum in self.strata for step in stratum]
        loaded = len(self.columns) + len(self.floors) + len(self.ceilings) + len(self.constants)
        return (
            len(self.columns) - num_labels in (0, 1)
            and sorted(self.columns) == list(range(len(self.columns)))
            and self.ruled <= num_labels
            and self.cost < self.slots
            and all(label < num_labels for label in self.floors + self.ceilings)
            and loaded <= self.slots <= loaded + sum(step.size for step in steps)
            and all(
                len(step.args) == _OPERANDS.get(step.op, max(len(step.args), 2))
                and 0 < step.size <= self.slots - step.out
                and all(len(arg) == step.size and max(arg) < self.slots for arg in step.args)
                for step in steps
            )
        )


class Nearest(Struct, frozen=True, forbid_unknown_fields=True):
    """For nearest repair, whose program finds the bounds that each label's score is the mean of.

    That program's ruled slots hold: the `plain` labels, whose bounds settle them; other labels with bounds;
    the `forced` ones; labels that are not weighed; and the classes of softmax heads.
    Where implications are all that there is, the plan's programs are ordered repair's, and only `rest` is set here.
    """

    plain: Natural
    # The slot of each label's bounds.
    highest: Naturals
    lowest: Naturals
    # The literals that the facts make true, and the plain labels that are true at a tie.
    forced: Naturals
    true_at_tie: Naturals
    # As optimal repair's program: for the labels that the bounds do not settle, and, for likelihoods, for the rest.
    decide: Program | None
    rest: Program | None
    # If the rest has no diagram: a statement of the component that was too large, and its number of labels.
    too_large: tuple[Natural, Natural] | None = None
    # From format 3 on, it runs first. Stratum 0 settles what fixed labels force, and the others raise heads.
    derive: Program | UnsetType = UNSET
    # From format 3 on: whether the detection label is treated as a fixed one.
    keeps_detection: bool | UnsetType = UNSET


class Plan(Struct, frozen=True, forbid_unknown_fields=True):
    correct: Program
    # For strata that only pick among scores.
    with_goal: Program | None
    nearest: Nearest | None = None
