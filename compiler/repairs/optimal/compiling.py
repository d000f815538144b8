"""Compiles statements to a decision diagram, and that to a plan."""

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Plan
from ...diagrams.compiling import Effort, check_wide_groups, compile_diagram, components
from ..job import Job
from ..refusals import check_fixed_inputs, check_satisfiable, explaining_contradiction, explaining_diagram
from .max_marginals import optimal_program


def compile_circuit(job: Job) -> Manifest:
    rules = job.rules
    with explaining_diagram(job):
        check_wide_groups(rules.statements, job.budget)
    check_satisfiable(rules)
    with explaining_contradiction(rules), explaining_diagram(job):
        compiled = compile_diagram(rules, components(rules.statements), rules.mentioned, Effort(job.budget))
    job.after("diagram", compiled)
    check_fixed_inputs(rules, compiled, job.settings.fixed)
    program = optimal_program(compiled, rules.labels.count, sorted(rules.mentioned))
    return job.manifest(Plan(job.after("schedule", program), None))
