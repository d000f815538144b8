"""Statements to strata, and strata to a plan."""

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Plan
from ....runtime.stored.rules import Strata
from ...circuit.schedule import schedule
from ...circuit.share import share_prefixes
from ...job import Job
from ...passes.coherency import rewrite
from ...passes.compact import compact
from ...passes.normalise import normalise
from ...passes.order import order_labels
from ...passes.resolve import resolve
from ...passes.stratify import stratify
from ...refusals import check_fixed, check_satisfiable, explaining_contradiction, explaining_resolution
from .bounds import bound_heads
from .cliques import timetable_of


def compile_strata(job: Job) -> Manifest:
    rules, settings, budget, first = job.rules, job.settings, job.budget, job.first
    clauses = job.after("normalise", normalise(rules, budget))
    check_satisfiable(rules)
    clauses = job.after("compact", compact(clauses))
    with explaining_contradiction(rules), explaining_resolution(rules, clauses, job.order, first, budget):
        order = job.after("order", order_labels(rules, clauses, job.order, first, settings.seed, budget))
        heads = job.after("resolve", resolve(clauses, order, budget, job.observer.progress))
    heads = check_fixed(rules, heads, settings.fixed)
    heads = job.after("coherency", rewrite(heads, order, settings.coherency))
    return assemble(job, order, job.after("stratify", stratify(heads)))


def assemble(job: Job, order: tuple[int, ...], strata: Strata) -> Manifest:
    count, ruled, timetable = job.rules.labels.count, job.rules.mentioned, timetable_of(strata)
    correct, with_goal = (
        schedule(share_prefixes(bound_heads(timetable, count, job.settings, goal)), count, ruled)
        for goal in (False, True)
    )
    return job.manifest(Plan(job.after("schedule", correct), with_goal), order, strata)
