"""Literals, constraints, clauses and their groups, beside PiShield's."""

import itertools
import operator
import pickle

import numpy as np
import pytest
from both_libraries import assert_alike, model, pishield, random_clauses, random_constraints, scores
from support import data_file

from shieldc import ShieldError, compat
from shieldc.compat import Clause, ClausesGroup, Constraint, ConstraintsGroup, Literal

SEEDS = range(25)
STABLE = [prefix + name for name in ("degree", "katz", "closeness", "betweenness") for prefix in ("", "rev-")]


def pairwise(function, items):
    return [function(*pair) for pair in itertools.product(items, repeat=2)]


def test_literals():
    def program(library):
        texts = ["0", "n0", "12", "n3", "y_3", "not y_12"]
        made = [library.Literal(text, reversed_sign=flag) for text in texts for flag in (False, True)]
        made += [library.Literal(3, True), library.Literal(np.int64(3), False)]
        own = [(each, each.atom, each.positive, each.neg(), hash(each), each == 3) for each in made]
        return own, pairwise(operator.eq, made), pairwise(operator.lt, made)

    assert_alike(program)


@pytest.mark.parametrize("text", ["1 :- 0 n2", "0.0 n1 :- 10 2 2", "0.0 1 :-", "not y_1 or y_0 or not y_2", "1 :- 1"])
def test_a_constraint_from_text(text):
    assert_alike(lambda library: vars(library.Constraint(text)))


@pytest.mark.parametrize("seed", SEEDS)
def test_constraints_and_their_groups(seed):
    def program(library):
        group, rows = random_constraints(library, seed, fewest=2), scores(seed).numpy()
        rules, both = group.constraints_list, group + random_constraints(library, seed + 1)
        rows[::2, :4] = rows[::2, 4:]  # Ties.
        own = [
            (vars(x), hash(x), x.atoms(), x.head_encoded(8), x.body_encoded(8), x.coherent_with(rows)) for x in rules
        ]
        compared = pairwise(operator.eq, rules), pairwise(operator.lt, rules), group == both, group + group == group
        listed = vars(group), str(group), len(group), list(group), both, str(both), both.atoms(), both.heads()
        blended = rules[0].where(rows[:, 0] > 0.5, rows[:, 1], rows[:, 2]).tolist()
        return own, compared, listed, blended, both.encoded(8), group.coherent_with(rows), both.graph(), both.duograph()

    assert_alike(program)


@pytest.mark.parametrize("seed", SEEDS)
def test_clauses(seed):
    def program(library):
        clauses = [*random_clauses(library, seed), library.Clause("1 n1 2"), library.Clause("n0 y_3")]
        rows = scores(seed).numpy().round(1)
        own = [
            (list(x), len(x), hash(x), x.atoms(), x.shift_add_n0(), [x.fix_head(head) for head in x]) for x in clauses
        ]
        truths = [(x.always_true(), x.always_false(), x.coherent_with(rows)) for x in clauses]
        on_one = pairwise(lambda a, b: (a.resolution(b, library.Literal("1")), a.resolution_on(b, min(a))), clauses)
        return own, truths, on_one, pairwise(lambda a, b: (a == b, a.is_subset(b), a.resolution(b)), clauses)

    assert_alike(program)


@pytest.mark.parametrize("seed", SEEDS)
def test_groups_of_clauses(seed):
    def program(library):
        group = random_clauses(library, seed, count=12)
        made = [group, group.compacted(), group.add_detection_label(), group.add_detection_label(True)]
        listed = [
            (x.clauses_list, str(x), len(x), hash(x), x.atoms(), x.coherent_with(scores(seed).numpy())) for x in made
        ]
        both = group + random_clauses(library, seed + 1)
        resolved = [both.resolution(atom) for atom in range(8)]
        return listed, pairwise(operator.eq, made), str(both), both.graph(), resolved, group.centrality_measures()

    assert_alike(program)


@pytest.mark.sample(8)
@pytest.mark.parametrize("seed", SEEDS)
def test_strata_under_every_order(seed):
    def program(library):
        # In a set, many labels far apart lie in no plain order, and PiShield breaks ties by it.
        group = random_clauses(library, seed, labels=[7, 60][seed % 2], count=10)
        order = np.random.default_rng(seed).permutation([7, 60][seed % 2])
        groups = group, group.add_detection_label(True).compacted()
        by_name = [(each.centrality(name), each.stratify(name)) for each in groups for name in STABLE]
        return by_name, group.stratify(order), group.stratify(None)

    assert_alike(program)


def test_road_r_has_the_same_strata():
    def program(library):
        group = library.ConstraintsGroup(str(data_file("road-r/rules.txt")))
        clauses = library.ClausesGroup.from_constraints_group(group)
        return str(group), clauses.stratify("katz"), clauses.add_detection_label(True).stratify("rev-degree")

    assert_alike(program)


def test_the_eigenvector_is_the_same_but_for_its_last_digits_and_needs_no_connected_graph():
    ours, theirs = (random_clauses(library, 1, count=12).centrality("eigenvector") for library in (compat, pishield()))
    assert list(ours.values()) == pytest.approx(list(theirs.values()), abs=1e-8)
    apart = ClausesGroup([Clause("0"), Clause("1 n2"), Clause("2 3")])
    assert [group.heads() for group in apart.stratify("eigenvector")] == [{0}, {3}, {2}]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rewrite_and_the_strata_of_given_rules(seed):
    def program(library):
        rules = random_constraints(library, seed).constraints_list
        ranking = np.random.default_rng(seed).permutation(7)
        acyclic = library.ConstraintsGroup([x for x in rules if all(each.atom < x.head.atom for each in x.body)])
        split = [library.strong_coherency_constraint_preprocessing(rules[:count], ranking) for count in (0, 1, 4)]
        return split, acyclic.stratify()

    assert_alike(program)


@pytest.mark.parametrize("seed", range(5))
def test_random_clauses_follow_numpys_seed(seed):
    def program(library):
        np.random.seed(seed)
        rows = model(seed)[None] * 1.0
        return library.Clause.random(9), library.ClausesGroup.random(9, 7), library.ClausesGroup.random(9, 7, rows)

    assert_alike(program)
    rows = scores(seed, rows=5)
    group = ClausesGroup.random(12, 8, coherent_with=rows, min_clauses=11)
    assert 11 <= len(group.clauses_list) <= 12
    assert group.coherent_with(rows).all()


def test_orders_by_choice():
    choices = [("custom", "2,0,1"), ("rev-custom", "2,0,1"), ("rev-katz", "1,0"), ("custom", None), (None, None)]
    assert_alike(lambda library: [library.get_order_and_centrality(*each) for each in choices])


def test_where_pishield_fails_or_misreads(tmp_path):
    (tmp_path / "rules.txt").write_text("labels a b c\n\nat most 1 of a, b \nc\n")
    assert str(ConstraintsGroup(tmp_path / "rules.txt")) == "n0 :- 1\n2 :- "
    assert Constraint("0 or 1") == Constraint("0 :- n1")
    assert Constraint("1 :-").coherent_with(np.array([[0, 1], [0, 0.9]])).tolist() == [True, False]
    assert ClausesGroup([Clause("1 n1"), Clause("1 n0")]).stratify([0]) == [ConstraintsGroup([Constraint("1 :- 0")])]
    assert ConstraintsGroup([]).coherent_with(np.zeros((3, 2))).shape == (3, 0)
    assert list(ClausesGroup([Clause("1"), Clause("n1"), Clause("2")]).resolution(1)[1]) == [Clause("")]


def test_they_pickle_under_their_public_names():
    group = random_constraints(compat, 0)
    data = pickle.dumps([group, ClausesGroup.from_constraints_group(group)])
    assert pickle.loads(data) == [group, ClausesGroup.from_constraints_group(group)]
    assert b"shieldc.compat." not in data


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Literal("cat"), "expected a literal such as"),
        (lambda: Literal(-1, True), "expected a literal such as"),
        (lambda: Constraint("1 :- 0 :- 2"), "<constraint>:1:8: error"),
        (lambda: Constraint("1 :- 0\n2 :- 0"), "expected one rule"),
        (lambda: Constraint(Literal("1"), ["0"]), "list of Literal objects, found str"),
        (lambda: Constraint("4 :- 0").head_encoded(4), "label 4, so num_classes must be more than 4"),
        (lambda: Constraint("4 :- 0").coherent_with(np.zeros((2, 3))), r"shape \(rows, labels\)"),
        (lambda: Clause("1 n2").fix_head(Literal("2")), "2 is not a literal of the clause 1 n2"),
        (lambda: ConstraintsGroup([Constraint("0 :- 1"), Constraint("1 :- 0")]).stratify(), "cycle.*ClausesGroup"),
        (lambda: ClausesGroup([Constraint("0 :- 1")]), "list of Clause objects"),
        (lambda: ClausesGroup([Clause("1"), Clause("n1 2"), Clause("n2")]).stratify("degree"), "contradict"),
        (lambda: ClausesGroup([Clause("")]).stratify(None), "the empty clause"),
        (lambda: ClausesGroup([Clause("1 2")]).stratify("best"), "centrality among"),
        (lambda: ClausesGroup([Clause("1 2")]).stratify([1, 1]), "different labels"),
        (lambda: ClausesGroup.random(5, 3, np.full((1, 3), 0.5), 2), "never obeyed"),
        (lambda: compat.strong_coherency_constraint_preprocessing([Constraint("1 :- 2")], [0, 1]), "lacks label 2"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ShieldError, match=message):
        call()
