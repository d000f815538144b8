"""Measures every repair and gathers the findings, as the plain data that docs/evaluate.md describes."""

from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any

import torch
from msgspec import structs
from torch import Tensor
from torch.nn.functional import pad

from ...runtime.files import StrPath, file_error
from ...runtime.stored.format_rules import format_place, format_written
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import first_parts
from ...runtime.training.known_labels import KnownLabels
from ...runtime.training.partial_labels import BrokenRule, PartialLabels
from ..driver.score_values import CERTAIN_LOGIT
from ..frontend.ir import columns_in
from ..support.writing import replacing
from .backing_off import backing_off
from .candidates import Candidates, Choice, compile_candidates
from .metrics import Metrics, errors, f1_by_label, measure
from .sample import Sample, read_sample
from .subject import Subject
from .tuning import threshold_file, tune

Report = dict[str, Any]

# A smaller difference in F1 or exact match is not worth a change.
_TIE = 0.005
# Several repairs are compared on two figures each, so the usual two would often be passed by chance.
_STANDARD_ERRORS = 3.0
_REAL_GAIN = f"a gain in F1 or exact match of over {_TIE} and beyond chance, without that much loss in the other"
_MOST_LABELS = 5


def build_report(
    subject: Subject,
    scores: Any,
    truth: Any,
    thresholds_path: StrPath | None,
    is_long: bool = False,
    sequence: Any = None,
) -> Report:
    """With `thresholds_path`, it also tunes thresholds and writes them there."""
    if subject.job.rules.sequence and thresholds_path is not None:
        raise file_error(thresholds_path, "thresholds are tuned row by row, so not for rules between steps")
    candidates = compile_candidates(subject)
    any_manifest = next(iter(candidates.compiled.values()))
    sample = read_sample(scores, truth, any_manifest, is_long, sequence, subject.job.observer.warn)
    reader = sample.shield(any_manifest)
    results, labels = dict[Choice, Metrics](), dict[Choice, Tensor]()
    for choice, manifest in candidates.compiled.items():
        code = sample.shield(manifest)
        corrected = code(sample.scores)
        results[choice], labels[choice] = measure(corrected, sample, manifest, code), code.read_labels(corrected)
    best = _best(results, labels, candidates.current, sample)
    report = {
        "rows": len(sample.scores),
        "labels": any_manifest.labels.count,
        "unknown": int((~sample.known).sum()),
        "raw": asdict(measure(sample.scores, sample, any_manifest, reader)),
        "repairs": [_row(choice, results.get(choice), outcome) for choice, outcome in candidates.outcomes.items()],
        "current": candidates.current.name,
        "best": {"name": best.name, "criterion": _REAL_GAIN, "lines": _option_lines(best, candidates)},
        **_changed_labels(reader.read_labels(sample.scores), labels[best], sample, any_manifest),
        "broken_by_truth": _broken_by_truth(sample, any_manifest),
    }
    if any_manifest.outputs and any_manifest.labels.softmax:  # Then there is only one repair.
        report["most_specific"] = list(backing_off(sample, any_manifest, reader))
    if thresholds_path is not None:
        choice = best if subject.job.is_by_default or candidates.current not in results else candidates.current
        report["tuning"] = _tuned(choice, candidates.compiled[choice], results[choice], sample, thresholds_path)
    return report


def _measure_repair(manifest: Manifest, sample: Sample) -> Metrics:
    code = sample.shield(manifest)
    return measure(code(sample.scores), sample, manifest, code)


def _row(choice: Choice, result: Metrics | None, outcome: Manifest | str) -> Report:
    figures = asdict(result) if result else dict.fromkeys(field.name for field in fields(Metrics))
    return {"name": choice.name, **asdict(choice), **figures, "refused": None if result else outcome}


def _best(results: dict[Choice, Metrics], labels: dict[Choice, Tensor], current: Choice, sample: Sample) -> Choice:
    """The repair in use, unless others gain on it. Of those near the highest F1, the one with the lowest log-loss."""

    def gains(choice: Choice) -> bool:
        old, new = results[current], results[choice]
        # F1 rises exactly if the labels that are switched on, less those switched off, have a positive worth.
        worth = (sample.true.float() - old.f1 / 2) * sample.known
        is_wrong, was_wrong = (errors(labels[each], sample).any(1).float() for each in (choice, current))
        by_row = (worth * (labels[choice].float() - labels[current].float())).sum(1), was_wrong - is_wrong
        changes = new.f1 - old.f1, new.exact_match - old.exact_match
        return min(changes) >= -_TIE and any(
            change > _TIE and rows.sum() >= _STANDARD_ERRORS * rows.norm()
            for change, rows in zip(changes, by_row, strict=True)
        )

    better = (list(filter(gains, results)) or [current]) if current in results else list(results)
    highest = max(results[choice].f1 for choice in better)
    return min((each for each in better if results[each].f1 >= highest - _TIE), key=lambda each: results[each].log_loss)


def _option_lines(best: Choice, candidates: Candidates) -> list[str]:
    """A listed order is the user's own, and stays where they wrote it."""
    names_order = best.order not in (None, "list") and (best.order != "given" or candidates.current != best)
    return [f"option repair {best.repair}", *([f"option order {best.order}"] if names_order else [])]


def _changed_labels(raw: Tensor, repaired: Tensor, sample: Sample, manifest: Manifest) -> Report:
    """A change in a label's F1 is weighted by its true rows, or the rarest labels would always lead."""
    positives, raw_errors, new_errors = sample.true.sum(0), errors(raw, sample).sum(0), errors(repaired, sample).sum(0)
    before, after = f1_by_label(raw, sample), f1_by_label(repaired, sample)
    figures = {"positives": positives, "raw_f1": before, "f1": after, "raw_errors": raw_errors, "errors": new_errors}

    def entry(column: int) -> Report:
        label = manifest.labels.unique_name(column) or f"y_{column}"
        return {"label": label, "column": column, **{name: each[column].item() for name, each in figures.items()}}

    def leading(amounts: Tensor) -> list[Report]:
        columns = amounts.argsort(descending=True, stable=True)[:_MOST_LABELS].tolist()
        return [entry(column) for column in columns if amounts[column] > 0]

    return {"gains": leading((after - before) * positives), "losses": leading((before - after) * positives)}


def _broken_by_truth(sample: Sample, manifest: Manifest) -> list[Report]:
    goals, values = PartialLabels(manifest, torch.device("cpu")), sample.true.float().where(sample.known, -1.0)
    counts = goals.broken(KnownLabels(values, given=values)).sum(0).tolist()
    broken = [*goals.most_broken(counts), *(_broken_along_steps(sample, manifest) if manifest.sequence else ())]
    return [each._asdict() for each in sorted(broken, key=lambda each: -each.rows)]


def _broken_along_steps(sample: Sample, manifest: Manifest) -> Iterator[BrokenRule]:
    """Only at the steps where the labels that such rules link are known, as they are in the rows on either side."""
    sure = (2.0 * sample.true - 1) * CERTAIN_LOGIT if manifest.settings.scores == "logits" else sample.true.float()
    known = pad(sample.known[:, sorted(columns_in(manifest.linked))].all(1), [1, 1], value=True).unfold(0, 3, 1)
    code, linked = sample.shield(structs.replace(manifest, assumed=())), set(manifest.linked)
    counts = (~code.satisfied(sure))[known.all(1)].sum(0).tolist()
    for first, rows in zip(first_parts(manifest.written), counts, strict=True):
        if rows and first in linked:
            yield BrokenRule(format_place(first), format_written(first, manifest.labels), rows)


def _tuned(choice: Choice, manifest: Manifest, before: Metrics, sample: Sample, path: StrPath) -> Report:
    tuning = tune(manifest, sample)
    flags = f"--repair {choice.repair}" + (f" --order {choice.order}" if choice.order not in (None, "list") else "")
    after = _measure_repair(tuning.manifest, sample)
    with replacing(path) as stream:
        stream.write(threshold_file(tuning.manifest, flags).encode())
    return {
        "name": choice.name,
        "flags": flags,
        "thresholds": list(tuning.manifest.settings.thresholds),
        "shared": tuning.shared,
        "own": tuning.own,
        "before": asdict(before),
        "after": asdict(after),
    }
