"""`shieldc verify`: what can be proved, and what only tested, about the code in an artefact."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch

from ...runtime.errors import ShieldError
from ...runtime.files import StrPath, file_error
from ...runtime.stored.archive import Artefact, unpack
from ...runtime.stored.integrity import check_plan
from ...runtime.stored.manifest import Manifest, Settings
from ..frontend.reader import RuleFile
from ..frontend.source import read_source
from ..ir import RuleSet
from ..spelling import counted, printable, spell_label
from ..targets.choosing import torchscript
from .logic import Logic
from .optimal_circuit import OptimalRun
from .ordered_circuit import OrderedRun
from .predictions import Prediction, by_gates, by_margins
from .proofs import broken_rules, changed_labellings, misdescriptions, other_labellings
from .recognition import Members, difference, has_own_source, is_from_first_release
from .stored_script import StoredScript, Unverifiable, read_script
from .trials import Trials, is_usable
from .written import (
    OTHER_HEADS,
    OTHER_STATEMENTS,
    heads_of,
    is_faithful,
    on_columns,
    own_labels,
    read_written,
    stored_rules,
)

_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_MOST_FAILURES = 5

_OTHER_TARGET = (
    "only a .pt file can be verified, and this is another target; `shieldc convert SHIELD -o shield.pt` makes "
    "one from its manifest, but verifying that proves nothing about the code in this file"
)
_UNKNOWN_CODE = (
    "{} is not what any release of shieldc writes for this manifest, so nothing is proved for every batch size, "
    "shape, device and gradient mode; `shieldc convert SHIELD -o new.pt` writes the code afresh"
)
_TRUST = (
    "Other batch sizes, shapes, devices and gradient modes are covered because the file holds, to the byte, a "
    "release's own code. It trusts that code's handling of them, torch's operators and the SAT solver."
)
_FIRST_RELEASE = (
    "The code is the first release's for this plan, to the byte; the proof and tests ran on today's code for the "
    "same plan. Under torch.jit.load, that release's tables are buffers, which averaging a model's buffers "
    "corrupts; `shieldc convert SHIELD -o new.pt` mends that."
)


@dataclass(frozen=True)
class Verdict:
    proved: tuple[str, ...]
    tested: tuple[str, ...]
    failures: tuple[str, ...]
    caveats: tuple[str, ...]
    # Whether the commented source in the file is known to be what runs.
    runs_its_source: bool

    @property
    def passed(self) -> bool:
        return not self.failures


def verify(path: StrPath, rules_path: StrPath | None = None) -> Verdict:
    return verify_artefact(Artefact(path), rules_path)


def verify_artefact(shield: Artefact, rules_path: StrPath | None = None) -> Verdict:
    manifest = shield.unchecked_manifest
    if not shield.is_torchscript:
        raise file_error(shield.name, _OTHER_TARGET)
    rules = own = on_columns(stored_rules(manifest, "<stored rules>"), manifest)
    if rules_path is not None:
        labels = own_labels(manifest)
        rules = on_columns(read_written(RuleFile(read_source(rules_path)), labels.names, labels.count), manifest)
    if not is_faithful(own, manifest):
        return _failed(OTHER_STATEMENTS)
    if heads_of(rules.labels) != heads_of(own.labels):
        return _failed(OTHER_HEADS)

    # torch.jit.load runs the stored code, and shieldc.load the code that the stored plan generates.
    generated = unpack(torchscript(manifest))
    altered = difference(shield.members, generated)
    is_older = bool(altered) and is_from_first_release(shield)
    if altered and not is_older:
        # The proof can still show the harm, which says more than that the file is unknown.
        harm = _failures(shield.members, manifest, rules, own) if manifest.format > 1 else []
        harm = harm or [f"through shieldc.load, {each}" for each in _failures(generated, manifest, rules, own)]
        return _failed(*harm, _UNKNOWN_CODE.format(printable(altered) if manifest.format > 1 else "its code"))
    has_source = has_own_source(shield)
    failures = _failures(generated, manifest, rules, own)
    failures += ["its commented source is missing, or is not the code that runs"] * (not has_source)
    try:
        check_plan(manifest)
    except ShieldError as error:
        failures.append(str(error))
    if failures:
        return Verdict((), (), tuple(failures), (), has_source)
    caveats = _limits(manifest.settings) + [_FIRST_RELEASE] * is_older
    return Verdict(_proved(manifest.settings, rules), _tested(manifest, rules is own), (), tuple(caveats), True)


def _failed(*failures: str) -> Verdict:
    return Verdict((), (), failures, (), False)


def _failures(members: Members, manifest: Manifest, rules: RuleSet, own: RuleSet) -> list[str]:
    """`rules` are to be proved; `own` are those that the file carries."""
    found: list[str] = []
    try:
        found.extend(islice(_findings(read_script(members), manifest, rules, own), _MOST_FAILURES))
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
            outputs = _ordered_outputs(script, manifest, logic, rules)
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
        if is_usable(dtype, manifest.settings) and (found := list(trials.failures(predict, own))):
            yield from found
            return


def _ordered_outputs(script: StoredScript, manifest: Manifest, logic: Logic, rules: RuleSet) -> list[int]:
    dtypes = [dtype for dtype in _DTYPES if is_usable(dtype, manifest.settings)]
    first, *others = (OrderedRun(script, manifest, logic).outputs(dtype) for dtype in dtypes)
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
            f"The proof covers the circuit. The way from scores to logits and back is only tested. {_TRUST}",
            "Not checked: that the labelling is the most probable, the sizes of the scores, gradients and losses.",
        ]
    limits = [f"The proof follows `forward` with no goal and all strata. {_TRUST}"]
    if settings.thresholds or settings.detection_threshold:
        limits.append("It takes the arithmetic of thresholds, which is only tested, to be right.")
    return [*limits, "Not checked: the scores beyond their sides, gradients, goals and losses."]
