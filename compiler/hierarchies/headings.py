"""What a heading or a JSON field hints at. Hints settle only what the data leaves open."""

import re
from functools import lru_cache

_NOUN = "(?:id|name|label|code|class|category|node|term)"
_KINDS = "(?:class(?:es)?|categor(?:y|ies)|types?|topics?|groups?|terms?|labels?|nodes?)"

PARENT = re.compile(rf"parents?{_NOUN}*s?\d?|super(?:{_NOUN}+|{_KINDS})|broader|hypernyms?|isa|subclassof")
LIKE_PARENT = re.compile(r"(?:has|is)?parent.*|.*(?:broader|subclassof)|ancestry")
CHILD = re.compile(rf"child(?:ren|s)?{_NOUN}*s?|(?:sub)+(?:{_NOUN}+|{_KINDS})|narrower|hyponyms?")
LABEL = re.compile(rf"{_NOUN}+")
ID = re.compile(rf"(?:unique|{_NOUN})?(?:id|code|key|uri)")
NAME = re.compile(rf"(?:display|pref(?:erred)?|{_NOUN})?(?:name|label|title|text)")
DESCRIPTION = re.compile(r".*(?:name|title|label).*|description")
PLURAL = re.compile(r".*[^su]s|children")
RELATION = re.compile(r"rel(?:ation(?:ship)?)?(?:type)?|pred(?:icate)?|typeid")
PATH = re.compile(rf"(?:full|{_NOUN})?paths?")
# The groups are what stands before the level's number, the number, and what follows it.
LEVEL = re.compile(r"(l|\D*(?:level|lvl|tier|rank|depth|cat|category))(\d\d?)(\D*)")
ANY = re.compile(
    rf".*(?:{_KINDS}|name|code|title|description|parent|child|path)|(?:unique|{_NOUN})?id|idx|index|col(?:umn)?\d+"
    "|source|target|from|to|coarse|fine|domain|kingdom|phylum|order|family|genus|species|section|division"
)

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def plain(heading: str) -> str:
    return re.sub(r"[\s_.*#:@-]", "", heading.casefold())


@lru_cache(maxsize=4096)  # Every record of a JSON file repeats the fields.
def hints_at(kind: re.Pattern[str], heading: str) -> bool:
    return bool(kind.fullmatch(plain(heading)))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))
