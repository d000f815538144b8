"""Sets of small numbers as integers, with a bit for each."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray


def bit_set(is_member: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(is_member, bitorder="little").tobytes(), "little")


def members_of(bits: int) -> Iterator[int]:
    """In ascending order."""
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1
