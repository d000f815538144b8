"""Compiles a job with its repair. If nobody named one, and nearest repair is too large, ordered repair steps in."""

from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from ...runtime.stored.manifest import Manifest
from ..diagrams.compiling import Oversized
from ..passes.resolve import OverBudget
from ..repairs import repair_named
from ..repairs.job import Job
from ..support.diagnostics import CompileError, refuse_warnings

# So that rules which fit no repair are refused without much more delay.
_AS_WRITTEN_SHARE = 4


def compile_job(job: Job) -> Manifest:
    if not job.may_fall_back:
        return repair_named(job.settings.repair).compile(job)
    from ..repairs.nearest.compiling import compile_nearest

    try:
        return compile_nearest(job)
    except Oversized as oversized:
        origin, cause = oversized.origin, oversized.message
    advice = "; --repair nearest searches longer" if "search" in cause else ""
    try:
        manifest = _ordered(job)
    except CompileError as error:
        note = job.rules.at(origin, f"ordered repair was tried because, under nearest repair, {cause}{advice}", "note")
        raise CompileError(*error.diagnostics, note) from None
    warning = job.rules.at(
        origin,
        f"falling back to ordered repair (--order {manifest.settings.order}), in which earlier labels overrule later "
        f"ones, because under nearest repair {cause}{advice}",
        "warning",
    )
    refuse_warnings([warning] if job.is_strict else [])
    job.observer.warn(warning)
    return manifest


def _ordered(job: Job) -> Manifest:
    from ..repairs.ordered.compiling import compile_strata, try_strata

    def in_order(name: str) -> Job:
        return replace(job, order=name, settings=structs.replace(job.settings, repair="ordered", order=name))

    # With no `:-` and no `->`, the two orders are the same.
    if any(each.condition and each.literals for each in job.rules.statements):
        with suppress(OverBudget):
            budget = replace(job.budget, steps=job.budget.steps // _AS_WRITTEN_SHARE)
            return try_strata(replace(in_order("as-written"), budget=budget))
    return compile_strata(in_order("given"))
