"""Statements to a diagram, and that to a plan."""

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Plan
from ...diagrams.compiling import Effort, compile_diagram, components
from ...job import Job
from ...refusals import check_fixed_inputs, check_satisfiable, explaining_contradiction
from .regrets import optimal_program


def compile_circuit(job: Job) -> Manifest:
    rules = job.rules
    check_satisfiable(rules)
    with explaining_contradiction(rules):
        compiled = compile_diagram(rules, components(rules.statements), rules.mentioned, Effort(job.budget))
    job.after("diagram", compiled)
    check_fixed_inputs(rules, compiled, job.settings.fixed)
    program = optimal_program(compiled, rules.labels.count, sorted(rules.mentioned))
    return job.manifest(Plan(job.after("schedule", program), None))
