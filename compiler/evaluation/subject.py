"""The rules to evaluate: a rule file with its options, or a shield with the options that it stores."""

from dataclasses import dataclass
from typing import Any

from ...runtime.files import StrPath
from ...runtime.stored.archive import Artefact
from ...runtime.stored.manifest import Manifest
from ..audit.source_rules import stored_rules
from ..driver.effective_options import EffectiveOptions
from ..driver.options import DEFAULTS, Options, checked
from ..driver.pipeline import read
from ..frontend.ir import RuleSet
from ..frontend.reader import RuleFile
from ..frontend.source import Source, decode_source
from ..frontend.spreadsheets import refuse_spreadsheet
from ..passes.assumptions import split_assumptions
from ..passes.detection import add_detection
from ..repairs.job import Job, Observer
from ..repairs.sequences import split_sequence
from ..support.limits import Budget


@dataclass(frozen=True)
class Subject:
    """`compiled` is the job's result, if that is at hand."""

    job: Job
    compiled: Manifest | None = None


def subject_at(path: StrPath, options: Options, observer: Observer) -> Subject:
    file = Artefact(path)
    refuse_spreadsheet(file.name, file.data)
    if file.is_shield:
        return _stored(file.manifest, stored_rules(file.manifest, file.name), options, observer)
    return subject_in(decode_source(file.name, file.data), options, observer)


def subject_in(source: Source, options: Options, observer: Observer) -> Subject:
    return Subject(read(source, options, observer))


def subject_of(manifest: Manifest, options: Options, observer: Observer) -> Subject:
    return _stored(manifest, stored_rules(manifest, "<shield>"), options, observer)


def _stored(manifest: Manifest, rules: RuleSet, options: Options, observer: Observer) -> Subject:
    if {"labels", "num_labels"} & options.keys():
        raise rules.source.error("a compiled shield has its own labels; leave out --labels and --num-labels")
    # Every option is set, so the stored text's `option` lines are not needed.
    choices = EffectiveOptions(
        RuleFile(Source(rules.source.name, "")), checked({**DEFAULTS, **_options_of(manifest), **options})
    )
    settings, order = choices.resolve(rules, observer.warn)
    rules = split_assumptions(rules, [each - settings.has_detection_column for each in settings.fixed], lambda _: None)
    budget = Budget.of(choices.values["max_rules"])
    job = Job(add_detection(split_sequence(rules, settings, budget), settings), settings, order, budget, observer)
    return Subject(job, None if options else manifest)


def _options_of(manifest: Manifest) -> dict[str, Any]:
    settings = manifest.settings
    shift = settings.has_detection_column
    listed = [column - shift for column in manifest.order if column >= shift]
    same = "seed coherency scores range_check repair detection_label detection_forced detection_threshold"
    return {
        **{name: getattr(settings, name) for name in same.split()},
        "order": listed if settings.order == "list" else settings.order,
        "threshold": settings.thresholds or 0.5,
        "fixed": [column - shift for column in settings.fixed],
    }
