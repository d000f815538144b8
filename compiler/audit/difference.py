"""`shieldc diff`: whether two rule sets allow the same labellings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from ...runtime.files import StrPath
from ...runtime.stored.archive import Artefact
from ...runtime.stored.rules import Labels, Statement, links_steps
from ...runtime.text import counted, printable
from ..driver.option_lines import stated_options
from ..frontend.formulas import ASSUMED
from ..frontend.ir import RuleSet
from ..frontend.reader import RuleFile
from ..frontend.source import decode_source
from ..frontend.spreadsheets import refuse_spreadsheet
from .option_differences import option_differences
from .output_differences import output_differences
from .source_rules import cite, heads_of, read_written, renumbered, stored_rules, with_heads
from .windows import Window

_MOST_EXAMPLES = 20
# A rule between steps must follow from the rules at the steps nearer than this.
_REACH = 6


def compare(old_path: StrPath, new_path: StrPath, names: tuple[str, ...]) -> tuple[bool, list[str]]:
    """Whether the rules are logically equal, and a report. `names` serve a rule file that declares none."""
    files = Artefact(old_path), Artefact(new_path)
    for file in files:
        refuse_spreadsheet(file.name, file.data)
    stored = {file: stored_rules(file.manifest, file.name) for file in files if file.is_shield}
    parsed = {file: RuleFile(decode_source(file.name, file.data)) for file in files if file not in stored}
    overrides = bool(names)
    names = names or next((rules.labels.names for rules in stored.values() if rules.labels.names), ())
    old, new = (stored.get(file) or read_written(parsed[file], names, overrides=overrides) for file in files)
    options = []
    if len(stored) == 1:
        (shield,), (text,) = stored, parsed.values()
        options = list(option_differences(text, new if shield is files[0] else old, shield.manifest, only_stated=False))

    labels, columns = _common_labels(old.labels, new.labels, names)
    old, new = renumbered(old, range(old.labels.count), labels), renumbered(new, columns, labels)
    # A shield enforces a plain rule with the tag `assume` if its labels are not fixed, and so then does its file.
    enforced = {file: _tagged_places(file.manifest.statements) for file in stored}
    by_any = set().union(*enforced.values())
    old, new = (_assuming(rules, enforced.get(file, by_any)) for file, rules in zip(files, (old, new), strict=True))
    report = [*_not_implied(old, new), *_not_implied(new, old), *_not_assumed(old, new), *_not_assumed(new, old)]
    report += output_differences(old, new, columns)
    is_equal = not report
    report += [*_own_heads(old, new), *_own_heads(new, old)]
    if old.assumed or new.assumed:
        report.append("note: the rules were compared on the labellings that obey the assumptions")
    if columns != list(range(len(columns))):
        report.append("note: labels were matched by name; their columns differ")
    report += (f"note: only the rules were compared; {each}" for each in options)
    if len({file.manifest.settings for file in stored}) > 1:
        report.append("note: only the rules were compared; the options differ too (see `shieldc inspect`)")
    if len(set(map(_option_lines, parsed.values()))) > 1:
        report.append("note: only the rules were compared; the `option` lines differ too")
    return is_equal, [*report, "logically equal" if is_equal else "not logically equal"]


def _tagged_places(statements: Iterable[Statement]) -> set[tuple[str, int]]:
    return {(each.file, each.line) for each in statements if each.tag == ASSUMED}


def _assuming(rules: RuleSet, enforced: set[tuple[str, int]]) -> RuleSet:
    """A rule file need not say which labels are fixed, so assumptions are known by their tag."""
    places = _tagged_places(rules.statements) - enforced
    assumed = tuple(each for each in rules.statements if (each.file, each.line) in places)
    others = tuple(each for each in rules.statements if (each.file, each.line) not in places)
    return replace(rules, statements=others, assumed=assumed)


def _common_labels(old: Labels, new: Labels, names: tuple[str, ...]) -> tuple[Labels, list[int]]:
    """The labels of both, and the place among them of each of the new ones: by name if both have names."""
    if not (old.names and new.names):
        return Labels(max(old.count, new.count), old.names or new.names or names), list(range(new.count))
    # A column without a name of its own stands for itself.
    known, wanted = ([labels.unique_name(label) or label for label in range(labels.count)] for labels in (old, new))
    places = dict(zip(dict.fromkeys(known + wanted), count()))
    return Labels(len(places), tuple(key if isinstance(key, str) else "" for key in places)), [
        places[key] for key in wanted
    ]


def _option_lines(file: RuleFile) -> frozenset[tuple[str, str]]:
    return frozenset(
        (name, each.line.value if each.path else str(each.value)) for name, each in stated_options(file).items()
    )


def _own_heads(rules: RuleSet, other: RuleSet) -> Iterator[str]:
    """A head is read by its largest score, so it differs even from a group that allows the same labellings."""
    shared = heads_of(other.labels)
    for head in rules.labels.softmax:
        if head.classes not in shared:
            place = f"{rules.source.file(head.file).name}:{head.line}"
            yield printable(f"note: the softmax head at {place} is not a head of {other.source.name}")


def _not_implied(rules: RuleSet, by: RuleSet) -> Iterator[str]:
    asked = replace(rules, statements=tuple(with_heads(rules)))
    return _not_following(asked, [*with_heads(by), *by.assumed], "rule", f"{by.source.name} does not imply")


def _not_assumed(rules: RuleSet, by: RuleSet) -> Iterator[str]:
    """To enforce a thing is not to assume it: the rows that have a guarantee differ."""
    given = with_heads(by.assumptions()) if rules.assumed else []
    return _not_following(rules.assumptions(), given, "assumption", f"{by.source.name} does not make")


def _not_following(rules: RuleSet, given: Sequence[Statement], noun: str, lack: str) -> Iterator[str]:
    window = Window(rules.labels, _REACH if links_steps([*given, *rules.statements]) else 0)
    for signal in window.everywhere(given):
        window.logic.require(signal)
    lines = []
    found = 0
    for parts in rules.written:
        if example := window.example(-window.logic.all_hold(parts, window.at[0])):
            found += 1
            lines.append(f"  {cite(rules, parts[0])}")
            if found <= _MOST_EXAMPLES:
                lines.append(f"    broken by {window.show(example)}")
    if found:
        yield printable(f"{counted(found, noun)} of {rules.source.name} that {lack}:")
        yield from lines
