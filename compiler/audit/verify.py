"""`shieldc verify`: checks that a file is unaltered, proves its code against the rules, and tests it."""

from dataclasses import dataclass
from itertools import islice

from msgspec import structs

from ...runtime.errors import ShieldError
from ...runtime.files import StrPath, file_error
from ...runtime.stored.archive import Artefact, unpack
from ...runtime.stored.integrity import check_plan
from ...runtime.stored.manifest import FORMAT, Manifest, Repair
from ...runtime.stored.rules import links_steps
from ...runtime.text import printable
from ..driver.saving import torchscript
from ..frontend.ir import RuleSet
from ..frontend.reader import RuleFile
from ..frontend.source import read_source
from ..support.threads import on_one_thread
from .assumptions import narrowed, unusable_assumptions
from .byte_comparison import difference, not_recognised
from .nearest_proof import NearestProof
from .numeric_tests import numeric_failures, tested_claims
from .optimal_proof import OptimalProof
from .option_differences import column_differences, option_differences
from .ordered_proof import OrderedProof
from .output_differences import output_differences
from .proofs import MOST_FAILURES, Proof
from .sequence_proof import scan_failures, split_rules, stepwise_script, table_failures, with_steps
from .source_rules import (
    OTHER_HEADS,
    OTHER_STATEMENTS,
    heads_of,
    on_columns,
    own_labels,
    read_stored_text,
    read_written,
    stored_statements,
)
from .stored_script import StoredScript, Unverifiable, read_script

_PROOFS: dict[Repair, type[Proof]] = {"ordered": OrderedProof, "optimal": OptimalProof, "nearest": NearestProof}

_OLD_TEXT = (
    "its rule text, as it is read today, does not give the rules that it enforces. `shieldc inspect --strata` lists "
    "those; write them in a rule file, and give that to `shieldc verify` too"
)
_OTHER_TARGET = (
    "only a .pt file can be verified, and this is another target; `shieldc convert SHIELD -o shield.pt` makes "
    "one from its manifest, but verifying that proves nothing about the code in this file"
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
    from_text = read_stored_text(manifest, "<stored rules>")
    if not from_text and (manifest.format == FORMAT or rules_path is None):
        return _failed(OTHER_STATEMENTS if manifest.format == FORMAT else _OLD_TEXT)
    rules = own = on_columns(from_text or stored_statements(manifest, "<stored rules>"), manifest)
    unstated: list[str] = []
    if rules_path is not None:
        labels, file = own_labels(manifest), RuleFile(read_source(rules_path))
        written = read_written(file, labels.names, labels.count)
        rules = on_columns(written, manifest)
        if differences := [*column_differences(written.labels, manifest)] or [
            *option_differences(file, written, manifest, only_stated=True),
            *output_differences(from_text or own, written, range(labels.count)),
        ]:
            return _failed(*differences)
        others = option_differences(file, written, manifest, only_stated=False)
        unstated = [f"The shield has an option that the rule file does not state. {each}" for each in others]
    if links_steps(rules.statements) and not manifest.sequence:
        return _failed("the rule file links the steps of a sequence, and the shield corrects each row on its own")
    if heads_of(rules.labels) != heads_of(own.labels):
        return _failed(OTHER_HEADS)
    if unusable := list(unusable_assumptions(rules, own, manifest.settings.fixed)):
        return _failed(*unusable)

    # torch.jit.load runs the stored code, and shieldc.load the code that the stored plan generates.
    if altered := _altered_part(shield):
        return _failed(not_recognised(shield, altered))
    failures, proof = (_examine_steps if manifest.sequence else _examine)(
        read_script(shield.members), manifest, rules, own
    )
    try:
        check_plan(manifest)
    except ShieldError as error:
        failures.append(str(error))
    if failures or proof is None:
        return Verdict((), (), tuple(failures), (), True)
    claims = narrowed(with_steps(proof.claims()) if manifest.sequence else proof.claims(), rules, manifest.settings)
    tested = *claims.tested, *tested_claims(manifest, rules is own)
    return Verdict(tuple(claims.proved), tested, (), (*unstated, *claims.limits), True)


def _altered_part(shield: Artefact) -> str:
    return difference(shield.members, unpack(torchscript(shield.unchecked_manifest)))


def _failed(*failures: str) -> Verdict:
    return Verdict((), (), failures, (), False)


@on_one_thread()
def _examine(script: StoredScript, manifest: Manifest, rules: RuleSet, own: RuleSet) -> tuple[list[str], Proof | None]:
    """Proves and tests the code in the archive. It returns the failures, and the proof if one could be set up."""
    found, proof = list[str](), None
    try:
        try:
            proof = _PROOFS["ordered" if manifest.plan.with_goal else manifest.settings.repair](
                script, manifest, rules, own
            )
        except Unverifiable as error:
            # The tests may still find an input that shows the harm.
            found.append(f"nothing can be proved: {printable(str(error))}")
        if proof and (failures := proof.failures()):
            return failures, proof
        found += numeric_failures(script, manifest, rules, own, proof.predict if proof else None)
    except Unverifiable as error:
        found.append(printable(str(error)))
    return found, proof


def _examine_steps(
    script: StoredScript, manifest: Manifest, rules: RuleSet, own: RuleSet
) -> tuple[list[str], Proof | None]:
    """First what holds at each step on its own, and then what the scan adds."""
    assert manifest.sequence is not None
    own_part, _ = split_rules(own, manifest)
    if own_part.statements != manifest.statements:
        return [OTHER_STATEMENTS], None
    part = own_part if rules is own else split_rules(rules, manifest)[0]
    found, proof = _examine(stepwise_script(script), structs.replace(manifest, sequence=None), part, own_part)
    try:
        for failures in (
            table_failures(manifest.sequence.chains, manifest, rules),
            scan_failures(script, manifest, rules),
        ):
            found = found or list(islice(failures, MOST_FAILURES))
    except Unverifiable as error:
        found.append(printable(str(error)))
    return found, proof
