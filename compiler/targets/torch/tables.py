"""The integer tables that generated code indexes with."""

import hashlib
from collections.abc import Iterable

Table = list[int] | list[list[int]]


class Tables(dict[str, Table]):
    """Tables are named by their contents, so equal ones are stored once."""

    def __init__(self) -> None:
        super().__init__()
        # Plain lists, for numbers that the host needs: reading them from a tensor would make a GPU wait.
        self.lists: dict[str, list[int]] = {}

    def host_list(self, kind: str, values: Iterable[int]) -> str:
        name = f"{kind}_{len(self.lists)}"
        self.lists[name] = list(values)
        return name

    def vector(self, kind: str, values: Iterable[int]) -> str:
        return self._add(kind, list(values))

    def matrix(self, kind: str, rows: Iterable[Iterable[int]]) -> str:
        return self._add(kind, [list(row) for row in rows])

    def _add(self, kind: str, table: Table) -> str:
        name = f"{kind}_{hashlib.sha256(str(table).encode()).hexdigest()[:8]}"
        while self.setdefault(name, table) != table:
            name += "_"
        return name
