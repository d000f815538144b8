"""The headings and JSON fields that say what a column holds. Each pattern matches a heading in its `plain` form."""

import re
from functools import lru_cache

_NOUN = "(?:id|name|label|code|class|category|node|term)"
_KINDS = "(?:class(?:es)?|categor(?:y|ies)|types?|topics?|groups?|terms?|labels?|nodes?)"

PARENT = re.compile(rf"parents?{_NOUN}*s?\d?|super(?:{_NOUN}+|{_KINDS})|broader|hypernyms?|isa|sub(?:class|type)of")
LIKE_PARENT = re.compile(r"(?:has|is)?parent.*|.*(?:broader|subclassof)|ancestry")
CHILD = re.compile(
    rf"child(?:ren|s)?(?:{_NOUN}|{_KINDS}|tree|data|list)*s?|(?:sub)+(?:{_NOUN}+|{_KINDS})|narrower|hyponyms?"
)
GROUP = re.compile(rf"{_KINDS}|items|concepts")
LABEL = re.compile(rf"{_NOUN}+")
ID = re.compile(rf"(?:unique|{_NOUN})?(?:id|code|key|uri)")
NAME = re.compile(rf"(?:display|pref(?:erred)?|{_NOUN})?(?:name|label|title|text)")
DESCRIPTION = re.compile(r"(?!parent).*(?:name|title|label).*|description")
PATH = re.compile(rf"(?:full|{_NOUN})?paths?")
# The groups are what stands before the level's number, the number, and what follows it.
LEVEL = re.compile(r"(l|\D*(?:level|lvl|tier|rank|depth|cat|category))(\d\d?)(\D*)")
ANY = re.compile(
    rf".*(?:{_KINDS}|name|code|title|description|parent|child|path)|(?:unique|{_NOUN})?id|key|idx|index|col(?:umn)?\d+"
    "|source|target|from|to|coarse|fine|domain|kingdom|phylum|order|family|genus|species|section|division"
    f"|{PARENT.pattern}|{CHILD.pattern}|{LEVEL.pattern}"
)


def plain(heading: str) -> str:
    return re.sub(r"[\s_.*#:@-]", "", heading.casefold())


@lru_cache(maxsize=4096)  # Every record of a JSON file repeats the fields.
def is_heading(heading: str, *kinds: re.Pattern[str]) -> bool:
    return any(kind.fullmatch(plain(heading)) for kind in kinds)
