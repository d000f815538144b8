"""Local search among valid labellings. A move costs only what it changes, while a SAT solver assigns every label."""

from collections.abc import Collection, Sequence

from ...runtime.stored.rules import Statement, is_negated, label_of


class ValidLabelling:
    def __init__(self, statements: Sequence[Statement], values: Sequence[bool]) -> None:
        self._statements, self._values = statements, list(values)
        # For each statement, the places of its false literals and of its true ones.
        self._places: list[tuple[set[int], set[int]]] = [(set(), set()) for _ in statements]
        self._listed: list[list[tuple[int, int]]] = [[] for _ in values]
        self._mentions: list[list[int]] = [[] for _ in values]
        for index, statement in enumerate(statements):
            for label in statement.labels:
                self._mentions[label].append(index)
            for place, literal in enumerate(statement.literals):
                self._listed[label_of(literal)].append((index, place))
                self._places[index][self._holds(literal)].add(place)

    def move(self, label: int, kept: Collection[int]) -> tuple[bool, Collection[int]]:
        """Flips the label, and greedily others that are not `kept`, each at most once, until every statement holds.

        Returns whether that worked, and the labels that were flipped. If not, they are flipped back.
        """
        flipped, unchecked = {label: None}, list(self._mentions[label])
        self._flip(label)
        while unchecked:
            statement, (false, true) = self._statements[unchecked[-1]], self._places[unchecked[-1]]
            if len(true) in statement.allowed or not all(map(self._holds, statement.condition)):
                unchecked.pop()
                continue
            wrong = map(statement.literals.__getitem__, false if len(true) < statement.allowed.start else true)
            choices = (label_of(literal) for literals in (wrong, statement.condition) for literal in literals)
            choice = next((each for each in choices if each not in flipped and each not in kept), None)
            if choice is None:
                for each in flipped:
                    self._flip(each)
                return False, flipped
            flipped[choice] = None
            self._flip(choice)
            unchecked += self._mentions[choice]
        return True, flipped

    def _holds(self, literal: int) -> bool:
        return self._values[label_of(literal)] != is_negated(literal)

    def _flip(self, label: int) -> None:
        self._values[label] = not self._values[label]
        for index, place in self._listed[label]:
            for places in self._places[index]:
                places ^= {place}
