"""Formulas that have one meaning by the grammar, and another in plain English."""

from collections.abc import Iterator

from .syntax_tree import Tree

# With these, `a, b or c` means the same as a list of two as it does as a list of three.
_SAME_EITHER_WAY = {("any", "or"), ("none", "or"), ("all", "and")}


def ambiguities(tree: Tree) -> Iterator[tuple[Tree, str]]:
    """A message for each ambiguous part, which shows the parentheses for both readings."""
    if message := _negated_rule(tree) or _rule_in_equivalence(tree) or _list_with_conjunction(tree):
        yield tree, message
    for arg in tree.args:
        yield from ambiguities(arg)


def _negated_rule(tree: Tree) -> str | None:
    if tree.op != "not" or (rule := tree.args[0]).op != "->" or rule.is_enclosed:
        return None
    body, head = rule.args
    meant = rule._replace(args=(body, tree._replace(args=(head,))))
    return f"`{tree.token}` could deny the head, or the whole implication; write `{meant}` or `{tree}`"


def _rule_in_equivalence(tree: Tree) -> str | None:
    if tree.op != "<->":
        return None
    left, right = tree.args
    if (left.op == ":-" or (left.op == "->" and left.token.casefold() == "if")) and not left.is_enclosed:
        meant = left._replace(args=(left.args[0], tree._replace(args=(left.args[1], right))))
    elif right.op == ":-" and not right.is_enclosed:
        meant = right._replace(args=(tree._replace(args=(left, right.args[0])), right.args[1]))
    else:
        return None
    return f"`{tree.token}` could join the whole implication, or only one side; write `{tree}` or `{meant}`"


def _list_with_conjunction(tree: Tree) -> str | None:
    if tree.op != "group" or (last := tree.args[-1]).op not in ("and", "or") or last.is_enclosed:
        return None
    if (tree.token.casefold(), last.op) in _SAME_EITHER_WAY or any(len(each.args) > 1 for each in tree.args[:-1]):
        return None
    listed = tree._replace(args=(*tree.args[:-1], *last.args))
    enclosed = str(tree).removesuffix(f"{last})") + f"({last}))"
    return f"`{last}` could be one member of the group, or several; write `{listed}` or `{enclosed}`"
