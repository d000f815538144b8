"""Renders a definition as torch code. TorchScript files, `.py` files and `Shield` all run this same code."""

from collections.abc import Iterable, Sequence

from ....runtime.stored.manifest import digest
from ....runtime.stored.plan import OPS, Program, Step
from ...circuit.definition import NO_GOAL, Definition, SourceGradient
from ...circuit.routines import Map, Routine, for_gradient, written
from ...circuit.scan import ChainTables
from ..rendering import Notes, render
from .maps import FormulaWriter
from .replay import ReplayWriter
from .steps import StepWriter
from .tables import Tables
from .tnorms import truth_tables

# Values in a block's table: about the size of a core's own cache.
_CACHED_VALUES = 1 << 18
# A deep, narrow program does better on longer blocks, so that an average step covers this many values...
_VALUES_PER_STEP = 1 << 17
# ...as long as the table stays this small.
_MOST_VALUES = 1 << 23
# Autograd's ops cost more each, so their steps cover more.
_VALUES_PER_REPLAYED_STEP = 1 << 17

# A key fills the 53 bits of a float64: 20 for the fraction that names its column, 32 for the score, and one
# for the goal. The logarithms of two float32 values differ by 2**-24 or more, and span less than 210.
_KEY_TAGS = 2.0**20
_KEY_SCALE = 9 * 2.0**21
_GOAL_LIFT = 2.0**32


class TorchSource:
    """The torch code for a definition, and the `tables` that it reads."""

    def __init__(self, shield: Definition) -> None:
        self.tables = tables = Tables()
        # The name of the one buffer follows the rules, so that a checkpoint of other rules does not match.
        rules = [(each.literals, each.condition, each.bound, each.count) for each in shield.statements]
        self.anchor = f"rules_{digest(str((shield.width, rules)))[:8]}"
        routine, training, replayed = shield.correct, shield.training, _replayed(shield)
        scan = shield.scan
        steps, replays = StepWriter(tables), ReplayWriter(tables)
        truth = truth_tables(shield.statements, shield.width, tables)
        self._context = {
            "shield": shield,
            "anchor": self.anchor,
            "width": shield.width,
            "num_rules": len(shield.satisfied.results) if shield.satisfied else 0,
            "num_outputs": len(shield.outputs.results) if shield.outputs else 0,
            "answers": {
                head: tables.add("answers", (-1, *each.answers)) for head, each in shield.most_specific.items()
            },
            "depth": len(routine.strata),
            "codes": OPS,
            "columns": tables.add("columns", routine.columns),
            "results": tables.add("results", routine.results),
            "strata": steps.strata("stratum", routine.strata),
            "ahead": self._ahead("stratum_of", shield, routine.columns),
            "before": steps.phase("before", routine.before),
            "after": steps.phase("after", routine.after),
            "guard": {name: steps.phase(name, getattr(shield.guard, name)) for name in ("before", "after")},
            "in_place": {name: self._in_place(name, each, steps) for name, each in _in_place(shield).items()},
            "guarded_columns": tables.add("guarded_columns", [*shield.guard.columns, *(scan.guarded if scan else ())]),
            "step": "_step_" if scan else "",
            "chains": list(map(self._chain, scan.chains if scan else ())),
            "decided_columns": scan and tables.add("decided", scan.decided),
            "in_range": shield.in_range and FormulaWriter(tables, smooth=True).body(shield.in_range),
            "is_true": shield.labels or FormulaWriter(tables, across=True).body(shield.is_true),
            "applies": shield.applies and FormulaWriter(tables, across=True).body(shield.applies),
            "literals": [
                FormulaWriter(tables, smooth=True).lines(each, ["score"])[1] for each in (shield.truth, shield.falsity)
            ],
            "trace": training.source_gradient and self._trace(training.source_gradient, shield, steps),
            "no_goal": NO_GOAL,
            "stratum_of": training.goals and tables.add("stratum_of", training.goals.stratum_of),
            "replays": {name: replays.lines(each) for name, each in replayed.items()},
            # Formulas need to know the dtype.
            "dtype": (", dtype" if any(isinstance(step, Map) for phase in routine.strata for step in phase) else ""),
            "listed_ops": steps.finish_listing(),
            "replayed_ops": replays.finish_listing(),
            "truth": truth,
            "block_rows": _block_rows(routine.slots, routine.steps, _CACHED_VALUES),
            "replay_rows": {name: _replayed_rows(each) for name, each in replayed.items()},
            "truth_rows": max(16, _CACHED_VALUES * 4 // (truth.reads + shield.width)),
        }

    def script(self) -> str:
        """The methods alone, for TorchScript."""
        return self._render("torch/methods.py.j2", "script")

    def module(self, notes: Notes) -> str:
        """A Python file that defines `Shield`."""
        return self._render("torch/module.py.j2", "file", notes)

    def hosted(self, timed: bool) -> str:
        """For this process, which supplies the tables. It holds none of a user's text."""
        return self._render("torch/module.py.j2", "hosted", timed=timed)

    def _render(self, template: str, form: str, notes: Notes | None = None, timed: bool = False) -> str:
        def call(region: object, expression: str) -> str:
            return f"timed({region}, lambda: {expression})" if timed else expression

        flavour = {
            "form": form,
            "scripted": form == "script",
            "error": "ShieldError" if form == "hosted" else "ValueError",
        }
        return render(template, **self._context, **flavour, notes=notes or Notes(), tables=self.tables, call=call)

    def _trace(self, tracing: SourceGradient, shield: Definition, steps: StepWriter) -> dict[str, object]:
        width = shield.width
        smooth, goal = FormulaWriter(self.tables, smooth=True, across=True), tracing.with_goal
        floors = range(len(goal.columns), len(goal.columns) + len(goal.floors))
        ceilings = range(floors.stop, floors.stop + len(goal.ceilings))
        limits = ("sub", "floors", goal.floors, floors), ("add", "ceilings", goal.ceilings, ceilings)
        return {
            "tags": _KEY_TAGS,
            "scale": _KEY_SCALE,
            "lift": _GOAL_LIFT,
            "surest": _GOAL_LIFT - 1 + (width + 1) / _KEY_TAGS,
            "certain": tracing.certain,
            "centre": tracing.centre and smooth.body(tracing.centre),
            "uncentre": tracing.uncentre and smooth.body(tracing.uncentre),
            "plain": self._sweep("", tracing.correct, width),
            "goal": self._sweep("goal_", goal, width),
            "strata": steps.strata("goal_stratum", goal.strata),
            "ahead": self._ahead("goal_stratum_of", shield, goal.columns),
            "limits": [(op, self.tables.add(name, labels), slots) for op, name, labels, slots in limits if labels],
            "rows": _block_rows(goal.slots, (step for each in goal.strata for step in each), _CACHED_VALUES // 2),
        }

    def _in_place(self, name: str, routine: Routine, steps: StepWriter) -> dict[str, object]:
        is_in_order = routine.columns == tuple(range(len(routine.columns)))
        return {
            "routine": routine,
            "columns": "" if is_in_order else self.tables.add(f"{name}_columns", routine.columns),
            "lines": steps.phase(name, tuple(routine.steps)),
            "results": self.tables.add(f"{name}_results", routine.results),
            "rows": _block_rows(routine.slots, routine.steps, _CACHED_VALUES),
        }

    def _chain(self, chain: ChainTables) -> dict[str, object]:
        members = (number * len(chain.costs) + state for number, own in enumerate(chain.sets) for state in own)
        tables = {"first": chain.first, "sets": members, "after": chain.after, "true": chain.true}
        named = {name: self.tables.add(f"chain_{name}", values) for name, values in tables.items()}
        return {**named, "costs": chain.costs, "set_count": len(chain.sets), "last": chain.last}

    def _ahead(self, name: str, shield: Definition, columns: Sequence[int]) -> str:
        return self.tables.add(name, shield.strata_by_slot(columns)) if shield.stratum_of else ""

    def _sweep(self, prefix: str, program: Program, width: int) -> dict[str, object]:
        slot_of = sorted(range(len(program.columns)), key=program.columns.__getitem__)
        columns, results = (
            self.tables.add(f"{prefix}columns", program.columns),
            self.tables.add(f"{prefix}results", slot_of[:width]),
        )
        return {"slots": program.slots, "loaded": len(program.columns), "columns": columns, "results": results}


def _in_place(shield: Definition) -> dict[str, Routine]:
    """The routines that need no gradient, besides the repair itself, by the names of their methods."""
    goals = shield.training.goals
    routines = {"satisfied": shield.satisfied, "with_goal": goals and goals.all_strata, "outputs": shield.outputs}
    routines |= {f"most_specific_{head}": each.routine for head, each in shield.most_specific.items()}
    if scan := shield.scan:
        routines.update(costs=scan.costs, held=scan.held, steps_satisfied=scan.satisfied)
    return {name: routine for name, routine in routines.items() if routine}


def _replayed(shield: Definition) -> dict[str, Routine]:
    """The routines that do not work in place, by the names of their methods."""
    training = shield.training
    routines = {} if training.source_gradient else {"replay": for_gradient(shield.correct)}
    if goals := training.goals:
        routines.update(replay_with_goal=for_gradient(goals.all_strata), first_strata=goals.first_strata)
    if scan := shield.scan:
        routines.update(replay_held=for_gradient(scan.held), log_costs=scan.log_costs)
    if likelihood := training.likelihood:
        routines.update(vars(likelihood))
    others = {name: getattr(shield, name) for name in ("assumptions", "labels", "truths")}
    others["replay_outputs"] = shield.outputs
    return routines | {name: routine for name, routine in others.items() if routine}


def _replayed_rows(routine: Routine) -> int:
    reads = [len(written(step)) * len(step.args) for step in routine.steps]
    amortising = _VALUES_PER_REPLAYED_STEP * len(reads) // max(sum(reads), 1)
    return max(min(max(amortising, 128), _MOST_VALUES // routine.slots), 16)


def _block_rows(slots: int, steps: Iterable[Step | Map], cached_values: int) -> int:
    """How many rows of scores go in a block."""
    reads = [step.size * len(step.args) for step in steps if isinstance(step, Step)]
    amortising = _VALUES_PER_STEP * len(reads) // (sum(reads) + 4 * slots)
    largest = _MOST_VALUES // (slots + max(reads, default=0))
    rows = min(max(cached_values // slots, amortising, 128), max(largest, 16))
    # An odd multiple of 16: vectors stay whole, and slots do not all map to the same cache lines.
    return (rows // 16 | 1) * 16
