"""Label orders, against values worked out by hand or with dense linear algebra, never with networkx."""

import random
import re

import numpy as np
import pytest
from click.testing import CliRunner
from support import data_file

from shieldc.compiler.cli.main import main

CENTRALITIES = ("degree", "eigenvector", "katz", "closeness", "betweenness")


@pytest.fixture
def check(tmp_path):
    def run(text, name, *options):
        path = tmp_path / "rules.txt"
        path.write_text(text)
        args = ["check", str(path), "--order", name, "--print-after", "order", *options]
        result = CliRunner().invoke(main, args, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def order(check):
    return lambda *args: [int(word.removeprefix("y_")) for word in check(*args).splitlines()[1].split()[1:]]


def size(report):
    return tuple(map(int, re.search(r"(\d+) compiled rules? in (\d+) strat", report).groups()))


def component_centrality(adjacency, measure):
    count = len(adjacency)
    if measure == "degree":
        return adjacency.sum(0) / (count - 1)
    values, vectors = np.linalg.eigh(adjacency)
    if measure == "eigenvector":
        return abs(vectors[:, -1])
    if measure == "katz":
        katz = np.linalg.solve(np.eye(count) - min(0.1, 0.9 / values[-1]) * adjacency, np.ones(count))
        return katz / np.linalg.norm(katz)
    # The first power of the adjacency matrix to join two nodes counts their shortest paths.
    walks, paths, distance = np.eye(count), np.eye(count), np.zeros((count, count))
    while not paths.all():
        walks = walks @ adjacency
        new = (paths == 0) & (walks > 0)
        paths[new], distance[new] = walks[new], distance.max() + 1
    if measure == "closeness":
        return (count - 1) / distance.sum(0)
    shares = []
    for near, ways in zip(distance, paths, strict=True):
        through = (near[:, None] + near == distance) & (np.outer(near, near) > 0)
        shares.append((np.outer(ways, ways) / paths)[through].sum())
    return np.array(shares) / max(1, (count - 1) * (count - 2))


def by_centrality(clauses, count, measure):
    """`clauses` are the sets of labels that the compacted clauses mention."""
    adjacency = np.zeros((count + len(clauses),) * 2)
    for node, clause in enumerate(clauses, count):
        adjacency[node, list(clause)] = adjacency[list(clause), node] = 1
    scores = {}
    for label in range(count):
        if label not in scores:
            reached = np.arange(len(adjacency)) == label
            for _ in adjacency:
                reached |= adjacency[reached].any(0)
            nodes = np.flatnonzero(reached)
            scores.update(zip(nodes, component_centrality(adjacency[np.ix_(nodes, nodes)], measure), strict=True))
    return sorted(range(count), key=lambda label: (round(scores[label], 9), label))


def as_text(clauses):
    return "\n".join(" or ".join(f"y_{label}" for label in clause) for clause in clauses)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("given", "0 :- 2\n1 :- 3", [0, 1, 2, 3]),
        ("given", "ordering y_2 y_0\n0 :- 2\n1 :- 3", [2, 0, 1, 3]),
        ("as-written", "0 :- 1\n1 :- 3\n2 :- 0", [3, 1, 0, 2]),
        ("as-written", "n0 :- n2\n1 or 0", [1, 2, 0]),
        ("as-written", "0 :- 2\n2 :- 1\n1 :- 2\n1 :- 3", [3, 1, 2, 0]),
        ("as-written", "ordering y_0 y_1\n0 :- 1", [1, 0]),
        ("degree", "1 :- 0\n2 :- 0\n3 :- 0\n2 :- 1", [3, 1, 2, 0]),
        # On a path 0-1-2-3-4 the ends come first, and each mirrored pair ties.
        *((name, "1 :- 0\n2 :- 1\n3 :- 2\n4 :- 3", [0, 4, 1, 3, 2]) for name in CENTRALITIES[1:]),
    ],
)
def test_named_order_and_its_reverse(order, name, text, expected):
    assert order(text, name) == expected
    assert order(text, f"rev-{name}") == expected[::-1]


def test_list_is_completed_by_index_and_beats_the_ordering_line(order):
    assert order("ordering y_4 y_2\n1 :- 0", "3,y_1", "--num-labels", "5") == [3, 1, 0, 2, 4]


def test_list_takes_names_and_indices(check):
    assert "ordering c a b\n" in check("labels a b c\na :- b", "c,0")


@pytest.mark.parametrize("measure", CENTRALITIES)
@pytest.mark.parametrize("seed", range(6))
def test_centralities_over_two_components(order, measure, seed):
    rng = random.Random(seed)
    labels = rng.sample(range(14), 14)
    clauses = set()
    # Clauses of one length in a component cannot subsume each other.
    for part, length in ((labels[:9], 3), (labels[9:], 2)):
        for label in part:
            clauses.add(frozenset([label, *rng.sample([other for other in part if other != label], length - 1)]))
    expected = by_centrality(clauses, 14, measure)
    assert order(as_text(clauses), measure) == expected
    assert order(as_text(clauses), f"rev-{measure}") == expected[::-1]


@pytest.mark.parametrize("measure", CENTRALITIES)
def test_centralities_ignore_redundant_clauses(order, measure):
    path = "1 :- 0\n2 :- 1\n3 :- 2\n4 :- 3\n"
    assert order(path + "1 :- 0\n1 :- 0 4\n0 :- 0", measure) == order(path, measure)


@pytest.mark.parametrize("measure", CENTRALITIES)
def test_centralities_on_road_r(order, measure):
    # Katz's usual alpha of 0.1 diverges here.
    text = data_file("road-r/rules.txt").read_text()
    clauses = set()
    for line in filter(str.strip, text.splitlines()):
        head, body = line.split(":-")
        negated = [word[1:] if word.startswith("n") else f"n{word}" for word in body.split()]
        clauses.add(frozenset([head.split()[-1], *negated]))
    kept = [{int(word.lstrip("n")) for word in each} for each in clauses if not any(c < each for c in clauses)]
    assert order(text, measure) == by_centrality(kept, 41, measure)


def test_random_order_depends_only_on_the_seed(order):
    def shuffled(name, *options):
        return order("1 :- 0", name, "--num-labels", "8", *options)

    # Pinned, because a user's seed must mean the same order in every release.
    assert shuffled("random") == shuffled("random", "--seed", "0") == [4, 1, 5, 2, 0, 3, 7, 6]
    other = shuffled("random", "--seed", "1")
    assert other != shuffled("random")
    assert sorted(other) == list(range(8))
    assert shuffled("rev-random", "--seed", "1") == other[::-1]


@pytest.mark.parametrize("seed", range(5))
def test_compact_adds_no_rule_to_a_tree(check, order, seed):
    rng = random.Random(seed)
    labels = rng.sample(range(30), 30)
    text = "\n".join(f"{rng.choice(labels[:index])} :- {labels[index]}" for index in range(1, 30))
    assert size(check(text, "compact"))[0] == 29
    assert sorted(order(text, "compact")) == list(range(30))
    assert order(text, "rev-compact") == order(text, "compact")[::-1]


def test_compact_is_shallower_than_given_on_a_chain(check):
    text = "\n".join(f"{label + 1} :- {label}" for label in range(20))
    assert size(check(text, "compact"))[1] < size(check(text, "given"))[1] == 20
