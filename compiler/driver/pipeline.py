"""The compiler: rule text in, manifest out. It never imports torch."""

from msgspec import structs

from ...runtime.stored.manifest import Manifest
from ..frontend.reader import RuleFile
from ..frontend.rule_count import check_rule_count
from ..frontend.source import Source
from ..passes.assumptions import split_assumptions
from ..passes.detection import add_detection
from ..repairs.job import Job, Observer
from ..repairs.refusals import check_assumptions
from ..repairs.sequences import split_sequence
from ..support.diagnostics import Diagnostic, raise_if_any, refuse_warnings
from ..support.garbage_collector import collector_paused
from ..support.limits import DEFAULT_MAX_RULES, Budget
from .effective_options import EffectiveOptions
from .fallback import compile_job
from .options import DEFAULTS, Options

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
    # A small limit is left to the passes, which say where it is passed.
    check_rule_count(source, max(options.get("max_rules", 0), DEFAULT_MAX_RULES))
    with collector_paused():
        job = read(source, options, observer)
        job.after("parse", (job.rules.sequence or job.rules).statements)
        check_assumptions(job.rules)
        return compile_job(job)


def read(source: Source, options: Options, observer: Observer) -> Job:
    """The front end."""
    choices = EffectiveOptions(RuleFile(source), options)
    for path in choices.stated_files:
        observer.opening(path)
    # These errors come as warnings do, since the text of a stored shield may hold them and must still be read.
    is_strict, found = bool(choices.values["strict"]), list[Diagnostic]()
    warn = found.append
    rules = choices.rules(warn)
    settings, order = choices.resolve(rules, warn)
    rules = split_assumptions(rules, [label - settings.has_detection_column for label in settings.fixed], warn)
    raise_if_any(each for each in found if each.severity == "error")
    refuse_warnings(found if is_strict else ())
    for warning in found:
        observer.warn(warning)
    budget = Budget.of(choices.values["max_rules"])
    rules = split_sequence(rules, settings, budget)
    if settings.repair == "optimal" and not rules.statements:
        # A diagram needs a rule, and without one every repair is the identity.
        settings = structs.replace(settings, repair="nearest" if rules.sequence else "ordered")
    is_by_default = settings.repair == DEFAULTS["repair"] and "repair" not in choices.chosen
    return Job(add_detection(rules, settings), settings, order, budget, observer, is_by_default, is_strict)
