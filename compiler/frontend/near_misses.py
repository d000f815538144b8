"""Other ways in which people write rules, and how each is written here. A rewording is shown only if it parses."""

import difflib
import re
from collections.abc import Callable, Iterator

from ..spelling import INDEX
from .syntax import code_of

_LONGEST = 300
_WORDS = [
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
]
_LITERAL = r'(?:(?:not\s+|[!~¬])?(?:"[^"]*"|[\w:]+(?:\.\.[\w:]+)?))'
_NAME = r"(?P<name>(?:\S+:\s+)?)"
_REWORDINGS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r":\s+-|:=|:--|<--", ":-"),
        (r"-\s+>|-->|==>", "->"),
        (r"\bif and only if\b|<-->|<==>|(?<![<>=!])==(?![>=])", "<->"),
        (r"!=|<>|\^", "xor"),
        (r"\bonly\s+(?:if|when)\b|\brequires?\b|\bneeds\b|\bis an?\b", "->"),
        (r"\b(?:when|whenever)\b", "if"),
        (r"\bbut\b", "and"),
        (r"\b(?:both|either)\s+(?!of\b)", ""),
        (r"\bneither\s+(.+?)\s+nor\s+(\S+)", r"none of (\1, \2)"),
        (rf"^{_NAME}(.+?)\s+unless\s+(.+)", r"\g<name>\2 if not (\3)"),
        (rf"^{_NAME}(.+?)\s+(?:excludes|forbids)\s+(.+)", r"\g<name>\2 -> not (\3)"),
        (rf"^{_NAME}if\s+(.+?)\s+then\s+(.+?)\s+else\s+(.+)", r"\g<name>(\2 -> \3) and (not (\2) -> \4)"),
        (rf"^{_NAME}if\s+(?!.*\bthen\b)([^,]+?)\s*(?:,|:\s|->|=>)\s*([^,]+)$", r"\g<name>if \2 then \3"),
        (r"\bno more than\b|\bat_?most\b|\bmax(?:imum)?\b", "at most"),
        (r"\bno (?:fewer|less) than\b|\bat_?least\b|\bmin(?:imum)?\b", "at least"),
        (r"(?<!most )(?<!least )(?<!exactly )(?<!and )\b(?:only )?(one|two|three)\s+of\b", r"exactly \1 of"),
        (r"\b((?:at\s+most|at\s+least|exactly)\s+\w+)\s+(?!of\b)", r"\1 of "),
        (r"\bof\s*[\[{](.*)[\]}]", r"of (\1)"),
        (rf"(\S.*\b(?:->|then|if|and|or)\b.*|.*(?:->|:-).*)\bof\s+({_LITERAL}(?:\s*,\s*{_LITERAL})+)", r"\1of (\2)"),
        (rf"\bof\s+({_LITERAL}(?:\s*,\s*{_LITERAL})+)(?=\s+(?:->|=>|and\b|or\b|then\b))", r"of (\1)"),
        (r"(?<![\w\")<:-])-(?=[\w\"(])|\\\+\s*|\bno\s+", "not "),
        (r"\s*;\s*$", ""),
        (r"\s*;\s*", " or "),
        (r"^(?!define\b)(?:let\s+)?(\w+)\s*=(?!>)", r"\1 <->"),
        (r"^(?!define\b)(?:let\s+)?(\w+)\s*<->", r"define \1 ="),
        (r"^define\s+(\w+)\s*(?::-|:|<->|\bas\b)", r"define \1 ="),
        (r"^(?!\")([\w.-]+(?: [\w.-]+)*):\s", r'"\1": '),
    ]
]


def rewordings(line: str, is_label: Callable[[str], bool]) -> Iterator[str]:
    """Each builds on those before it, so that a line with two slips is mended too."""
    text = line[: len(code_of(line).rstrip())].strip()
    if len(text) > _LONGEST:
        return
    # Names that need quotes come first, since they may hold any of the words below.
    text = re.sub(r'"[^"]*"|\w+(?:[-/. ]\w+)+', lambda found: _quoted(found[0], is_label), text)
    yield text
    for pattern, replacement in _REWORDINGS:
        if (reworded := pattern.sub(replacement, text)) != text:
            text = " ".join(reworded.split())
            yield text
    yield re.sub(r'"[^"]*"|[\w:]+', lambda found: _respelt(found[0], is_label), text)
    yield text + ")" * (text.count("(") - text.count(")"))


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
    if is_label(word) or INDEX.fullmatch(word) or not word.isalpha() or word.casefold() in ("of", "at"):
        return word
    same_letters = (each for each in _WORDS if sorted(each) == sorted(word.casefold()))
    return next(same_letters, None) or next(iter(difflib.get_close_matches(word.casefold(), _WORDS, 1, 0.8)), word)
