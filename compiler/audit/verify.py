"""`shieldc verify`: what can be proved, and what only tested, about the code in an artefact."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch

from ...runtime.archive import SOURCE_NAME, read_manifest, read_members, unpack
from ...runtime.files import StrPath
from ...runtime.manifest import Manifest, Settings
from ...runtime.spelling import counted, printable, spell_label
from ..frontend.source import read_source
from ..ir import RuleSet
from ..targets.torchscript import torchscript_bytes
from .logic import Logic
from .optimal_circuit import OptimalRun
from .ordered_circuit import OrderedRun
from .predictions import Prediction, by_gates, by_margins
from .proofs import broken_rules, changed_labellings, misdescriptions, other_labellings
from .stored_script import StoredScript, Unverifiable, read_script
from .trials import Trials
from .written import on_columns, own_labels, read_written, stored_rules

_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_MOST_FAILURES = 5


@dataclass(frozen=True)
class Verdict:
    proved: tuple[str, ...]
    tested: tuple[str, ...]
    failures: tuple[str, ...]
    caveats: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.failures


def verify(path: StrPath, rules_path: StrPath | None = None) -> Verdict:
    members, manifest = read_members(path), read_manifest(path)
    rules = own = on_columns(stored_rules(manifest, "<stored rules>"), manifest)
    if rules_path is not None:
        labels = own_labels(manifest)
        rules = on_columns(read_written(read_source(rules_path), labels.names, labels.count), manifest)
    if own.statements != manifest.statements:
        return _failed("the statements in its manifest are not those of the rule text in its manifest")
    try:
        stored = read_script(members)
    except Unverifiable as error:
        return _failed(printable(str(error)))
    if failures := _failures(stored, manifest, rules, own):
        return _failed(*failures)

    # torch.jit.load runs the stored code, and shieldc.load the code that the stored plan generates.
    generated_members = unpack(torchscript_bytes(manifest))
    generated = read_script(generated_members)
    caveats = _limits(manifest.settings)
    if not stored.is_same_as(generated):
        if failures := _failures(generated, manifest, rules, own):
            return _failed(*(f"through shieldc.load, {failure}" for failure in failures))
        caveats.append(
            "The stored code is not what this shieldc generates from the stored plan: another version built the "
            "file, or it was altered. Both were checked; the commented source could not be compared with them."
        )
    elif members.get(f"extra/{SOURCE_NAME}") != generated_members[f"extra/{SOURCE_NAME}"]:
        return _failed("the commented source that `inspect --code` shows is not the code that runs")
    return Verdict(_proved(manifest.settings, rules), _tested(manifest, rules is own), (), tuple(caveats))


def _failed(*failures: str) -> Verdict:
    return Verdict((), (), failures, ())


def _failures(script: StoredScript, manifest: Manifest, rules: RuleSet, own: RuleSet) -> list[str]:
    """`rules` are to be proved; `own` are those that the file carries."""
    found: list[str] = []
    try:
        found.extend(islice(_findings(script, manifest, rules, own), _MOST_FAILURES))
    except Unverifiable as error:
        found.append(printable(str(error)))
    return found


def _findings(script: StoredScript, manifest: Manifest, rules: RuleSet, own: RuleSet) -> Iterator[str]:
    logic = Logic(rules.labels.count)
    predict: Prediction | None = None
    try:
        if manifest.settings.repair == "optimal":
            circuit = OptimalRun(script, logic).circuit(manifest.plan.correct)
            outputs, predict = circuit.outputs, partial(by_margins, manifest)
            proofs = [other_labellings(logic, circuit, rules), broken_rules(logic, outputs, rules)]
        else:
            outputs = _ordered_outputs(script, manifest.settings, logic, rules)
            predict = partial(by_gates, logic, outputs)
            proofs = [
                broken_rules(logic, outputs, rules),
                islice(misdescriptions(logic, outputs, manifest.strata, own), 1),
            ]
    except Unverifiable as error:
        # The trials may still find an input that shows the harm.
        yield f"nothing can be proved: {printable(str(error))}"
    else:
        for proof in [*proofs, islice(changed_labellings(logic, outputs, rules), 1)]:
            if found := list(islice(proof, _MOST_FAILURES)):
                yield from found
                return
    for dtype in _DTYPES:
        trials = Trials(script, manifest.settings, rules, dtype)
        if trials.is_possible and (found := list(trials.failures(predict, own))):
            yield from found
            return


def _ordered_outputs(script: StoredScript, settings: Settings, logic: Logic, rules: RuleSet) -> list[int]:
    first, *others = (OrderedRun(script, settings, logic).outputs(dtype) for dtype in _DTYPES)
    for signals in (first, *others):
        if None in signals:
            label = spell_label(signals.index(None), rules.labels)
            raise Unverifiable(f"{label} is not a minimum, maximum or negation of scores moved off the threshold")
    if any(signals != first for signals in others):
        raise Unverifiable("its code computes different things in different dtypes")
    return [signal for signal in first if signal is not None]


def _proved(settings: Settings, rules: RuleSet) -> tuple[str, ...]:
    if settings.repair == "optimal":
        return (
            f"The circuit's labellings are exactly those that obey the {counted(len(rules.statements), 'statement')}.",
            "Whatever logits it is handed, the signs it returns are one such labelling: theirs, if that is valid.",
        )
    return (
        f"For every row without a NaN, in all four dtypes, the output obeys the "
        f"{counted(len(rules.statements), 'statement')}, read with > or with >= (G1).",
        "A labelling that obeys them all is kept, so the shield enforces nothing more.",
        "Each label is corrected by the compiled rules listed for it, and these follow from the lines they cite.",
    )


def _tested(manifest: Manifest, are_own_rules: bool) -> tuple[str, ...]:
    settings = manifest.settings
    claims = {
        "Real scores come out as the proved circuit says, on the threshold and its neighbours in each dtype.": True,
        "That holds in a batch of several blocks, and the output is the same when it needs a gradient.": True,
        "Scores are mapped to and from the thresholds without changing sides.": bool(settings.thresholds),
        "Exactly the rows above the detection threshold are corrected.": bool(settings.detection_threshold),
        "`satisfied` reports on these statements.": are_own_rules,
    }
    return tuple(claim for claim, applies in claims.items() if applies)


def _limits(settings: Settings) -> list[str]:
    if settings.repair == "optimal":
        return [
            "The proof covers the circuit, on the CPU, for a row of a small batch. It trusts torch's operators and "
            "the SAT solver. The way from scores to logits and back is only tested.",
            "Not checked: that the labelling is the most probable, the sizes of the scores, gradients and losses.",
        ]
    limits = [
        "The proof follows `forward` on the CPU, for a row of a small batch, with no goal and all strata. "
        "It trusts torch's operators and the SAT solver."
    ]
    if settings.thresholds or settings.detection_threshold:
        limits.append("It takes the arithmetic of thresholds, which is only tested, to be right.")
    return [*limits, "Not checked: the scores beyond their sides, gradients, goals and losses."]
