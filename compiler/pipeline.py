"""The compiler: rule text in, manifest out. It never imports torch."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from ..runtime.stored.manifest import Manifest
from .frontend.reader import read_rules
from .frontend.source import Source
from .job import Job, Observer
from .limits import Budget
from .options import Options
from .passes.detection import add_detection
from .repairs import repair_named

PASSES = (
    "parse",
    "normalise",
    "compact",
    "order",
    "resolve",
    "coherency",
    "stratify",
    "implications",
    "diagram",
    "schedule",
)


def compile_source(source: Source, options: Options, observer: Observer) -> Manifest:
    with _collector_paused():
        job = read(source, options, observer)
        job.after("parse", job.rules.statements)
        return repair_named(job.settings.repair).compile(job)


def read(source: Source, options: Options, observer: Observer) -> Job:
    """The front end."""
    rules = read_rules(source, options.names(), options.num_labels, observer.warn)
    settings, order = options.resolve(rules.labels)
    if settings.repair == "optimal" and not rules.statements:
        settings = structs.replace(settings, repair="ordered")  # A diagram needs a rule, and both are the identity.
    return Job(add_detection(rules, settings), settings, order, Budget.of(options.max_rules), observer)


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
