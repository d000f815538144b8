"""Labels as C identifiers: "traffic light" is TRAFFIC_LIGHT, and column 3 without a usable name is Y_3.

They are in capitals, so none is a keyword. They are local to a function that comes before every header, so only the
macros below can be in their way.
"""

import re
from collections import Counter
from collections.abc import Sequence

_USABLE = re.compile(r"[A-Z][A-Z0-9_]{0,62}")
_TAKEN = re.compile(
    # The file's own.
    r"Y_\d+|SHIELD_\w*|VECTOR_BYTES|INLINE"
    # What compilers and build systems define.
    r"|WIN(32|64|NT)|MIPSE[BL]|R[34]000|LANGUAGE_C|PPC|AVR|MSP430|N?DEBUG|PIC|UNICODE"
    # The likeliest from headers that a build puts ahead of the file.
    r"|NULL|EOF|NAN|INFINITY|TRUE|FALSE|I"
)


def identifiers(names: Sequence[str]) -> list[str]:
    words = [re.sub(r"[\W_]+", "_", name.upper()).strip("_") for name in names]
    uses = Counter(words)
    return [
        word if uses[word] == 1 and _USABLE.fullmatch(word) and not _TAKEN.fullmatch(word) else f"Y_{column}"
        for column, word in enumerate(words)
    ]
