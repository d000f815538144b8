"""The compiler: rule text in, manifest out. It never imports torch."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata

from ..runtime.manifest import Manifest, Settings, digest
from ..runtime.plan import Plan
from ..runtime.rules import Strata
from .backend.lower import lower
from .backend.schedule import schedule
from .backend.share import share_prefixes
from .diagnostics import Warn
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
from .refusals import check_fixed, check_satisfiable, explaining_resolution

PASSES = ("parse", "normalise", "compact", "order", "resolve", "coherency", "stratify", "schedule")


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
        clauses = normalise(rules, budget)
        observer.after("normalise", clauses, rules)
        check_satisfiable(rules)
        clauses = compact(clauses)
        observer.after("compact", clauses, rules)
        first = (0,) * settings.has_detection_column + settings.fixed
        with explaining_resolution(rules, clauses, choice, first, budget):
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


def read(source: Source, options: Options, warn: Warn) -> tuple[RuleSet, Settings, str | tuple[int, ...]]:
    """The front end: the rules over the tensor's columns, the settings, and the choice of order."""
    rules = read_rules(source, options.names(), options.num_labels, warn)
    settings, choice = options.resolve(rules.labels)
    return add_detection(rules, settings), settings, choice


def assemble(rules: RuleSet, settings: Settings, order: tuple[int, ...], strata: Strata) -> Manifest:
    """The back end."""
    count = rules.labels.count
    ruled = set().union(*(statement.labels for statement in rules.statements))
    correct, with_goal = (
        schedule(share_prefixes(lower(strata, count, settings, goal)), count, ruled) for goal in (False, True)
    )
    return Manifest(
        versions={name: metadata.version(name) for name in ("shieldc", "torch")},
        text=rules.source.text,
        sha256=digest(rules.source.text),
        labels=rules.labels,
        settings=settings,
        statements=rules.statements,
        order=order,
        strata=strata,
        plan=Plan(correct, with_goal),
    )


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
