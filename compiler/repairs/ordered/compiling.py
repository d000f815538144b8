"""Compiles statements to strata, and those to a plan."""

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Plan, Program
from ....runtime.stored.rules import Strata
from ...circuit.schedule import schedule
from ...circuit.share import share_prefixes
from ...frontend.ir import Clause
from ...passes.coherency import rewrite
from ...passes.compact import compact
from ...passes.normalise import normalise
from ...passes.order import order_labels
from ...passes.resolve import resolve
from ...passes.stratify import stratify
from ..job import Job
from ..refusals import check_fixed, check_satisfiable, explaining_contradiction, explaining_resolution
from .bounds import bound_heads
from .cliques import timetable_of


def compile_strata(job: Job) -> Manifest:
    clauses = _clauses(job)
    with explaining_resolution(job.rules, clauses, job.order, job.first, job.budget):
        return _resolved(job, clauses)


def try_strata(job: Job) -> Manifest:
    """Raises `OverBudget` at once, with no search for an order that fits."""
    return _resolved(job, _clauses(job))


def _clauses(job: Job) -> tuple[Clause, ...]:
    clauses = job.after("normalise", normalise(job.rules, job.budget))
    check_satisfiable(job.rules)
    return job.after("compact", compact(clauses))


def _resolved(job: Job, clauses: tuple[Clause, ...]) -> Manifest:
    rules, settings, budget, first = job.rules, job.settings, job.budget, job.first
    with explaining_contradiction(rules):
        order = job.after("order", order_labels(rules, clauses, job.order, first, settings.seed, budget))
        heads = job.after("resolve", resolve(clauses, order, budget, job.observer.progress))
    heads = check_fixed(rules, heads, settings.fixed)
    heads = job.after("coherency", rewrite(heads, order, settings.coherency))
    return assemble(job, order, job.after("stratify", stratify(heads)))


def assemble(job: Job, order: tuple[int, ...], strata: Strata) -> Manifest:
    return job.manifest(Plan(*programs_of(job, strata)), order, strata)


def programs_of(job: Job, strata: Strata) -> tuple[Program, Program]:
    """Without a goal, and with one."""
    count, ruled, timetable = job.rules.labels.count, job.rules.mentioned, timetable_of(strata)
    correct, with_goal = (
        schedule(share_prefixes(bound_heads(timetable, count, job.settings, goal)), count, ruled)
        for goal in (False, True)
    )
    return job.after("schedule", correct), with_goal
