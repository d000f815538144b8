"""The compiler: rule text in, manifest out. It never imports torch."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import metadata

from msgspec import structs

from ..runtime.stored.integrity import seal_of
from ..runtime.stored.manifest import Manifest, Settings, digest
from ..runtime.stored.plan import Plan
from ..runtime.stored.rules import Strata
from .circuit.schedule import schedule
from .circuit.share import share_prefixes
from .diagnostics import Warn
from .diagrams.compiling import compile_diagram
from .frontend.reader import read_rules
from .frontend.source import Source
from .ir import RuleSet
from .limits import Budget
from .options import Options
from .passes.coherency import rewrite
from .passes.compact import compact
from .passes.detection import add_detection
from .passes.normalise import normalise
from .passes.order import order_labels
from .passes.resolve import Progress, resolve
from .passes.stratify import stratify
from .refusals import (
    check_fixed,
    check_fixed_inputs,
    check_satisfiable,
    explaining_contradiction,
    explaining_resolution,
)
from .repairs.optimal.regrets import optimal_program
from .repairs.ordered.bounds import lower

PASSES = ("parse", "normalise", "compact", "order", "resolve", "coherency", "stratify", "diagram", "schedule")


@dataclass(frozen=True)
class Observer:
    """How a caller follows a compilation. `after` gets each pass's name and result, and the rules."""

    warn: Warn
    after: Callable[[str, object, RuleSet], None] = lambda name, result, rules: None
    progress: Progress = iter


def compile_source(source: Source, options: Options, observer: Observer) -> Manifest:
    with _collector_paused():
        rules, settings, choice = read(source, options, observer.warn)
        observer.after("parse", rules.statements, rules)
        budget = Budget.of(options.max_rules)
        if settings.repair == "optimal":
            return _compile_optimal(rules, settings, budget, observer)
        clauses = normalise(rules, budget)
        observer.after("normalise", clauses, rules)
        check_satisfiable(rules)
        clauses = compact(clauses)
        observer.after("compact", clauses, rules)
        first = (0,) * settings.has_detection_column + settings.fixed
        with explaining_contradiction(rules), explaining_resolution(rules, clauses, choice, first, budget):
            order = order_labels(rules, clauses, choice, first, settings.seed, budget)
            observer.after("order", order, rules)
            heads = resolve(clauses, order, budget, observer.progress)
        observer.after("resolve", heads, rules)
        check_fixed(rules, heads, settings.fixed)
        heads = rewrite(heads, order, settings.coherency)
        observer.after("coherency", heads, rules)
        strata = stratify(heads)
        observer.after("stratify", strata, rules)
        manifest = assemble(rules, settings, order, strata)
        observer.after("schedule", manifest.plan.correct, rules)
        return manifest


def _compile_optimal(rules: RuleSet, settings: Settings, budget: Budget, observer: Observer) -> Manifest:
    check_satisfiable(rules)
    with explaining_contradiction(rules):
        compiled = compile_diagram(rules, budget)
    observer.after("diagram", compiled, rules)
    check_fixed_inputs(rules, compiled, settings.fixed)
    program = optimal_program(compiled, rules.labels.count, rules.mentioned)
    observer.after("schedule", program, rules)
    return _manifest(rules, settings, (), (), Plan(program, None))


def read(source: Source, options: Options, warn: Warn) -> tuple[RuleSet, Settings, str | tuple[int, ...]]:
    """The front end: the rules over the tensor's columns, the settings, and the choice of order."""
    rules = read_rules(source, options.names(), options.num_labels, warn)
    settings, choice = options.resolve(rules.labels)
    if not rules.statements:
        settings = structs.replace(settings, repair="ordered")  # With nothing to repair, both are the identity.
    return add_detection(rules, settings), settings, choice


def assemble(rules: RuleSet, settings: Settings, order: tuple[int, ...], strata: Strata) -> Manifest:
    """The back end."""
    count, ruled = rules.labels.count, rules.mentioned
    correct, with_goal = (
        schedule(share_prefixes(lower(strata, count, settings, goal)), count, ruled) for goal in (False, True)
    )
    return _manifest(rules, settings, order, strata, Plan(correct, with_goal))


def _manifest(rules: RuleSet, settings: Settings, order: tuple[int, ...], strata: Strata, plan: Plan) -> Manifest:
    manifest = Manifest(
        versions=_versions(),
        text=rules.source.text,
        sha256=digest(rules.source.text),
        labels=rules.labels,
        settings=settings,
        statements=rules.statements,
        order=order,
        strata=strata,
        plan=plan,
    )
    return structs.replace(manifest, seal=seal_of(manifest))


@cache
def _versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("shieldc", "torch")}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The passes make millions of small objects and no cycles; scanning them would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
