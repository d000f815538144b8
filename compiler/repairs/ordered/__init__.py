"""Ordered repair: labels are decided one after another, each clamped between the bounds that its rules give."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ....runtime.stored.manifest import Manifest
from ....runtime.text import counted
from ...circuit.definition import Definition, Training, finish, source_gradient_of, start
from ...circuit.formulas import number
from ..optimal.likelihood import likelihood_of
from ..repair import Comments, Repair
from .describing import guarantees, stratum_comments

if TYPE_CHECKING:
    from ....runtime.changes import Explanation
    from ..explained_row import Row
    from ..job import Job


class OrderedRepair(Repair):
    @staticmethod
    def compile(job: "Job") -> Manifest:
        from .compiling import compile_strata

        return compile_strata(job)

    def lower_row(self) -> Definition:
        manifest, build = self.manifest, start(self.manifest)
        program, scale, width = build.program, build.scale, manifest.labels.count
        has_facts = len(program.columns) > width
        negates = any(step.op == "not" for steps in program.strata for step in steps)
        if len(set(scale.thresholds)) <= 1 and not (negates or has_facts):
            # Minima and maxima do not care where the one threshold is, so a hierarchy stays exact.
            build.map(scale.off_threshold, build.ruled, build.ruled)
            build.run(program.strata, scale.total)
        else:
            with build.centred():
                if has_facts:
                    build.fill(width, number(scale.certain), "Facts read this slot, which is always true.")
                build.run(program.strata, scale.total)
        assert manifest.plan.with_goal is not None
        tracing = source_gradient_of(manifest, build, manifest.plan.with_goal)
        training = replace(self.training(), source_gradient=tracing, strata=len(program.strata))
        return finish(manifest, build, training)

    def training(self) -> Training:
        """Beyond goals and strata."""
        # With no rules, optimal repair is compiled as this one.
        likelihood = None if self.manifest.statements else likelihood_of(self.manifest, [])
        refusal = "{} needs a shield compiled with --repair optimal or --repair nearest"
        return Training(likelihood=likelihood, refusals={"likelihood": refusal})

    def explain(self, row: "Row") -> "Explanation":
        from .explaining import explain_bounds

        return explain_bounds(row)

    def corrected(self) -> set[int]:
        return {head.label for stratum in self.manifest.strata for head in stratum}

    def size(self) -> str:
        rules, strata = self.manifest.num_rules, len(self.manifest.strata)
        return f"{counted(rules, 'compiled rule')} in {counted(strata, 'stratum', 'strata')}"

    def options(self) -> dict[str, str]:
        settings = self.manifest.settings
        seed = f" (seed {settings.seed})" if settings.order.endswith("random") else ""
        return {"order": settings.order + seed, "coherency": settings.coherency}

    def comments(self) -> list[Comments]:
        return list(stratum_comments(self.manifest))

    def guarantees(self) -> Iterator[tuple[str, str]]:
        return guarantees(self.manifest.settings)
