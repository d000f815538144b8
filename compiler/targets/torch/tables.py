"""The tables of numbers that generated code reads."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Table(NamedTuple):
    dtype: str
    values: list[Any]


class Tables(dict[str, Table]):
    """Each method returns the expression that reads the table. A name that is taken gets a number."""

    def __init__(self) -> None:
        super().__init__()
        # Plain lists, for numbers that the host needs: reading them from a tensor would make a GPU wait.
        self.lists: dict[str, list[int]] = {}

    def add(self, name: str, values: Iterable[Any], saved: bool = False) -> str:
        """`values` are whole numbers, or sequences of them. Autograd may keep a table that is read as `saved`."""
        table = Table("int64", list(values))
        return reading(f'"{self.named(name, {"": table})}"', saved)

    def named(self, name: str, by_suffix: dict[str, Table]) -> str:
        """Stores tables that share a name."""
        unique, number = name, 1
        while any(self.get(unique + suffix, table) != table for suffix, table in by_suffix.items()):
            number += 1
            unique = f"{name}_{number}"
        self.update({unique + suffix: table for suffix, table in by_suffix.items()})
        return unique


def reading(key: str, saved: bool) -> str:
    return f"self._saved({key})" if saved else f"self.tables[{key}]"
