"""Labels given as Hugging Face's `label2id` or `id2label`, alone or inside a model's configuration."""

import re
from collections.abc import Mapping

from ...runtime.stored.format_rules import format_name
from ...runtime.text import counted
from .containers import Entries, entries, whole_number
from .source import Source

_Numbered = list[tuple[int, str]]

_ID = re.compile(r"-?[0-9]{1,18}")


def names_in_config(config: object, source: Source) -> list[str] | None:
    """The names by column, or None if this is no mapping that holds an `id2label` or a `label2id`."""
    if not isinstance(config, Mapping):
        return None
    id2label, label2id = entries(config.get("id2label")), entries(config.get("label2id"))
    if not id2label:
        return _by_column(_numbered(_flipped(label2id)), source) if label2id else None
    names = _by_column(_numbered(id2label), source)
    # Of the ids of a name that repeats, label2id can hold only one.
    back = _numbered(_flipped(label2id or [])) or []
    if label2id and not (set(back) <= set(enumerate(names)) and {name for _, name in back} == set(names)):
        raise source.error("id2label and label2id disagree; give only the one that is right")
    return names


def names_in_map(pairs: Entries, source: Source) -> list[str]:
    """The names by column, from a mapping in either direction."""
    readings = [each for each in (_numbered(pairs), _numbered(_flipped(pairs))) if each is not None]
    # Both are possible only if every key and value is a string of digits.
    complete = [each for each in readings if {column for column, _ in each} == set(range(len(pairs)))]
    if len(complete) == 2 and sorted(complete[0]) != sorted(complete[1]):
        raise source.error("either the keys or the values could be the ids; give the ids as integers")
    return _by_column(next(iter(complete or readings), None), source)


def _flipped(pairs: Entries) -> Entries:
    return [(value, key) for key, value in pairs]


def _numbered(pairs: Entries) -> _Numbered | None:
    """None unless each pair is an id and a name. JSON turns an id into a string when it is a key."""
    numbered = []
    for key, name in pairs:
        column = int(key) if isinstance(key, str) and _ID.fullmatch(key) else whole_number(key)
        if column is None or not isinstance(name, str):
            return None
        numbered.append((column, name))
    return numbered


def _by_column(numbered: _Numbered | None, source: Source) -> list[str]:
    if numbered is None:
        raise source.error("expected names with whole-number ids, as in label2id or id2label; or give a list of names")
    names: dict[int, str] = {}
    for column, name in numbered:
        if column < 0:
            raise source.error(f"{format_name(name)} has the id {column}, but an id is a column, numbered from 0")
        if column in names:
            raise source.error(f"{format_name(names[column])} and {format_name(name)} both have the id {column}")
        names[column] = name
    if missing := set(range(len(names))) - names.keys():
        raise source.error(
            f"no label has the id {min(missing)}; the ids of {counted(len(names), 'label')} "
            f"must be the columns 0 to {len(names) - 1}, or give a list of names"
        )
    return [names[column] for column in range(len(names))]
