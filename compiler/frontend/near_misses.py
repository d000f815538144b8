"""Other ways in which people write rules, and how each is written here. A rewording is shown only if it parses."""

import difflib
import re
from collections.abc import Callable, Iterator
from functools import partial

from ...runtime.stored.format_rules import INDEX
from .syntax import code_of

_LONGEST = 300
_WORDS = (
    "and",
    "or",
    "xor",
    "not",
    "if",
    "then",
    "never",
    "always",
    "implies",
    "iff",
    "exactly",
    "least",
    "most",
    "define",
)
# One letter from an operator, and its opposite.
_NO_SLIPS = ("of", "at", "nand", "nor", "xnor")
_LITERAL = r'(?:(?:not\s+|[!~¬])?(?:"[^"]*"|[\w:]+(?:\.\.[\w:]+)?))'
_LIST = rf"{_LITERAL}(?:\s*,\s*{_LITERAL})+"
_NAME = r"(?P<name>(?:\S+:\s+)?)"
# What is left of the line holds no implication, which an equivalence would swallow.
_NO_RULE = r"(?!.*(?:->|=>|:-|\b(?:if|then|implies)\b))"
_COMPARISON = re.compile(r"\b([^\W\d]\w*)(\s*(?:==?|!=|\.)\s*|\s+is\s+(?:not\s+)?)(\w+)", re.IGNORECASE)
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_REWORDINGS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        # Operators.
        (r":\s+-|:=|:--|<--", ":-"),
        (r"-\s+>|-->|==>", "->"),
        (rf"\bif and only if\b|<-->|<==>|(?<![<>=!])==(?![>=]){_NO_RULE}", "<->"),
        (r"!=|<>|\^", "xor"),
        (r"\bonly\s+(?:if|when)\b|\brequires?\b|\bneeds\b|\bis an?\b", "->"),
        (r"\b(?:when|whenever)\b", "if"),
        # Phrases.
        (rf"(?:\beither\s+)?({_LITERAL})\s+or\s+({_LITERAL}),?\s+but not both", r"(\1 xor \2)"),
        (r"\bbut\b|\bwith\b", "and"),
        (r"\bwithout\b", "and not"),
        (rf"\b(?:not\s+(?:both|either)|no)\s+({_LITERAL}(?:\s+(?:and|or)\s+{_LITERAL})+)", r"not (\1)"),
        (r"(?<!not )\b(?:both|either)\s+(?!of\b)", ""),
        (rf"({_LITERAL})\s+nand\s+({_LITERAL})(?!\w|\s+nand)", r"not (\1 and \2)"),
        (rf"\bneither\s+({_LITERAL})\s+nor\s+({_LITERAL})", r"none of (\1, \2)"),
        (rf"\)\s+nor\s+({_LITERAL})", r", \1)"),
        (rf"^(?!define\b){_NAME}(.+?)\s+unless\s+(.+)", r"\g<name>\2 if not (\3)"),
        (rf"^{_NAME}(.+?)\s+(?:excludes|forbids)\s+(.+)", r"\g<name>\2 -> not (\3)"),
        (rf"^{_NAME}if\s+(.+?)\s+then\s+(.+?)\s+else\s+(.+)", r"\g<name>(\2 -> \3) and (not (\2) -> \4)"),
        (rf"^{_NAME}if\s+(?!.*\bthen\b)([^,]+?)\s*(?:,|:\s|->|=>)\s*([^,]+)$", r"\g<name>if \2 then \3"),
        # Groups.
        (r"\bno more than\b|\bat_?most\b|\bmax(?:imum)?\b", "at most"),
        (r"\bno (?:fewer|less) than\b|\bat_?least\b|\bmin(?:imum)?\b", "at least"),
        (r"(?<!most )(?<!least )(?<!exactly )(?<!and )\b(?:only )?(one|two|three)\s+of\b", r"exactly \1 of"),
        (r"\b((?:at\s+most|at\s+least|exactly)\s+\w+)\s+(?!of\b)", r"\1 of "),
        (r"\bof\s*[\[{](.*)[\]}]", r"of (\1)"),
        (
            rf"\b(of\s+\(?{_LITERAL}(?:\s*,\s*{_LITERAL})*),?\s+(?:and|or)\s+(?={_LITERAL}\s*(?:$|[.)]|->|:-|then\b|if\b))",
            r"\1, ",
        ),
        (rf"^(.*(?:->|:-|=|\b(?:then|if|and|or|not)\b).*)\bof\s+({_LIST})", r"\1of (\2)"),
        (rf"\bof\s+({_LIST})(?=\s+(?:->|=>|and\b|or\b|then\b))", r"of (\1)"),
        # Other languages.
        (r"(?<![\w\")<:-])-(?=[\w\"(])|\\\+\s*|\bno\s+", "not "),
        (r"\s*;\s*$", ""),
        (r"\s*;\s*", " or "),
        # Definitions and names.
        (rf"^(?!define\b)(?:let\s+)?(\w+)\s*=(?!>){_NO_RULE}", r"\1 <->"),
        (r"^(?!define\b)(?:let\s+)?(\w+)\s*<->", r"define \1 ="),
        (r"^define\s+(\w+)\s*(?::-|:|<->|\bas\b)", r"define \1 ="),
        (r"^(?!\"|assume )([\w.-]+(?: [\w.-]+)*):\s", r'"\1": '),
        (r"^assume\s+(\w+):\s", r"\1: assume "),
    ]
]


def rewordings(line: str, is_label: Callable[[str], bool]) -> Iterator[str]:
    """Each builds on those before it, so that a line with two slips is mended too."""
    text = line[: len(code_of(line).rstrip())].strip()
    if len(text) > _LONGEST:
        return
    # Names that need quotes come first, since they may hold any of the words below.
    text = re.sub(r'"[^"]*"|\w+(?:[-/. ]\w+)+', lambda found: _quoted(found[0], is_label), text)
    text = _COMPARISON.sub(lambda found: _as_literal(found, is_label), text)
    yield text
    for pattern, replacement in _REWORDINGS:
        if (reworded := pattern.sub(partial(_replaced, replacement, is_label), text)) != text:
            text = " ".join(reworded.split())
            yield text
    yield re.sub(r'"[^"]*"|[\w:]+', lambda found: _respelt(found[0], is_label), text)
    yield text + ")" * (text.count("(") - text.count(")"))


def _replaced(replacement: str, is_label: Callable[[str], bool], found: re.Match[str]) -> str:
    """A name stays as it is, whatever word it looks like."""
    is_quoted = found.string.count('"', 0, found.start()) % 2
    return found[0] if is_quoted or is_label(found[0].strip()) else found.expand(replacement)


def _as_literal(comparison: re.Match[str], is_label: Callable[[str], bool]) -> str:
    """For `action = approve` or `fraud == 0`."""
    subject, sign, value = comparison.groups()
    is_true = sign.split()[-1].casefold() not in ("!=", "not")
    if is_label(f"{subject}:{value}"):
        return f"{'' if is_true else 'not '}{subject}:{value}"
    if is_label(subject) and not is_label(value) and value.casefold() in _TRUTHS:
        return subject if is_true == _TRUTHS[value.casefold()] else f"not {subject}"
    return comparison[0]


def _quoted(text: str, is_label: Callable[[str], bool]) -> str:
    """With quotes around each run of words that is a label's name."""
    words = text.split(" ")
    for size in range(len(words), 0, -1):
        for start in range(len(words) - size + 1):
            name = " ".join(words[start : start + size])
            if not name.isidentifier() and not text.startswith('"') and is_label(name):
                before, after = (_quoted(" ".join(each), is_label) for each in (words[:start], words[start + size :]))
                return f'{before} "{name}" {after}'.strip()
    return text


def _respelt(word: str, is_label: Callable[[str], bool]) -> str:
    if is_label(word) or INDEX.fullmatch(word) or not word.isalpha() or word.casefold() in _NO_SLIPS:
        return word
    same_letters = (each for each in _WORDS if sorted(each) == sorted(word.casefold()))
    return next(same_letters, None) or next(iter(difflib.get_close_matches(word.casefold(), _WORDS, 1, 0.8)), word)
