"""Statements to a diagram, and that to a plan."""

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Plan
from ...diagrams.compiling import compile_diagram
from ...job import Job
from ...refusals import check_fixed_inputs, check_satisfiable, explaining_contradiction
from .regrets import optimal_program


def compile_circuit(job: Job) -> Manifest:
    rules = job.rules
    check_satisfiable(rules)
    with explaining_contradiction(rules):
        compiled = job.after("diagram", compile_diagram(rules, job.budget))
    check_fixed_inputs(rules, compiled, job.settings.fixed)
    program = optimal_program(compiled, rules.labels.count, rules.mentioned)
    return job.manifest(Plan(job.after("schedule", program), None))
