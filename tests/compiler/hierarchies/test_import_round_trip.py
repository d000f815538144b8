"""Random trees and DAGs, written in every layout, come back with the same links or are refused."""

import csv
import io
import itertools
import json
import random

import pytest
from importing import advised, run, written

WORDS = [
    "tools",
    "saws",
    "paint",
    "other",
    "n",
    "café",
    "x",
    "Nuts",
    "kid's",
    "7",
    "42",
    "0",
    "1.5",
    "工具",
    "a1",
    "b2",
]
JOINTS = [" ", ", ", ",", "; ", "/", " / ", " > ", "-", " - ", ".", "|", ' "', " #", ": ", "_", "", "\\"]
SEEDS = range(40)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Graph:
    """Every label has a link. Parents come first, so that the first label is a root."""

    words = WORDS

    def __init__(self, rng, is_dag, without=""):
        self.rng = rng
        joints = [each for each in rng.sample(JOINTS, rng.randint(1, 4)) if not set(each) & set(without)] or ["_"]
        names = {}
        count = rng.choice([3, 5, 8, 15, 40])
        while len(names) < count:
            name = rng.choice(self.words) + "".join(
                rng.choice(joints) + rng.choice(self.words) for _ in range(rng.randint(0, 2))
            )
            names[name] = None
        names = list(names)
        self.links = []
        for at, child in enumerate(names[1:], 1):
            parents = 0 if at > 1 and rng.random() < 0.1 else 1 + (is_dag and rng.random() < 0.3)
            self.links += [(parent, child) for parent in rng.sample(names[:at], min(at, parents))]
        self.names = [name for name in names if any(name in link for link in self.links)]
        self.roots = [name for name in self.names if not self.parents(name)]

    def parents(self, name):
        return [parent for parent, child in self.links if child == name]

    def children(self, name):
        return [child for parent, child in self.links if parent == name]

    def paths(self, above=()):
        for name in self.children(above[-1]) if above else self.roots:
            yield (*above, name)
            yield from self.paths((*above, name))

    def renamed(self, name_of):
        return {(name_of[parent], name_of[child]) for parent, child in self.links}

    def by_path(self, separator):
        return {(separator.join(path[:-1]), separator.join(path)) for path in self.paths() if len(path) > 1}

    def table(self, rows, *headers):
        header = self.rng.choice(headers or [None])
        stream = io.StringIO()
        csv.writer(stream, delimiter=self.rng.choice(",;\t")).writerows([header] * bool(header) + rows)
        return stream.getvalue()


def headed_pairs(rng):
    graph = Graph(rng, True)
    return graph.table([list(link) for link in graph.links], ["parent", "child"]), [], set(graph.links)


def bare_pairs(rng):
    graph = Graph(rng, True)
    rng.shuffle(graph.links)
    return (
        graph.table([[child, parent] for parent, child in graph.links]),
        ["--layout", "child-parent"],
        set(graph.links),
    )


def spaced_pairs(rng):
    graph = Graph(rng, True, without=' ,;|"')
    return (
        "".join(f"{parent} {child}\n" for parent, child in graph.links),
        ["--layout", "parent-child"],
        set(graph.links),
    )


def ids(rng):
    graph = Graph(rng, False)
    numbers = rng.choice([range(1, 99), rng.sample(range(1, 999), 98)])
    id_of = {name: f"{number}" for name, number in zip(graph.names, numbers, strict=False)}
    rows = [[name, id_of[name], "".join(map(id_of.get, graph.parents(name)))] for name in graph.names]
    headers = ["Titel", "Nr", "Oberbegriff"], ["name", "idx", "parent_id"], None
    return graph.table(rows, *headers), ["--child", "2", "--parent", "3"], graph.renamed(id_of)


def paths(rng):
    separator = rng.choice(["/", " > "])
    graph = Graph(rng, False, without=separator.strip())
    listed = [path for path in graph.paths() if not graph.children(path[-1])] if rng.random() < 0.3 else graph.paths()
    has_ids = separator == " > " and rng.random() < 0.5
    text = "".join(f"{at} - " * has_ids + separator.join(path) + "\n" for at, path in enumerate(listed, 100))
    return text, ["--layout", "paths", "--separator", separator], graph.by_path(separator)


def children(rng):
    graph = Graph(rng, True)
    rows = [[name, *graph.children(name)] for name in graph.names]
    has_leaves = rng.random() < 0.3
    return graph.table([row for row in rows if has_leaves or row[1:]]), ["--layout", "children"], set(graph.links)


def parent_rows(rng):
    graph = Graph(rng, False)
    rng.shuffle(graph.names)
    rows = [
        [name, *(map(graph.names.index, graph.parents(name)) if graph.parents(name) else [-1])] for name in graph.names
    ]
    return graph.table(rows, None, ["name", "parent"]), ["--layout", "parent-row"], set(graph.links)


def levels(rng):
    graph = Graph(rng, False, without="/")
    has_inner = rng.random() < 0.5
    listed = [path for path in graph.paths() if has_inner or not graph.children(path[-1])]
    depth = max(map(len, listed))
    rows = [[*path, *[""] * (depth - len(path))] for path in listed]
    header = [f"Tier {level + 1}" for level in range(depth)]
    return graph.table(rows, header, None), ["--layout", "levels"], graph.by_path("/")


def codes(rng):
    graph, mark = Graph(rng, False), rng.choice([".", "-", ""])
    code_of = {}
    for path in graph.paths():
        number = (graph.children(path[-2]) if path[1:] else graph.roots).index(path[-1]) + 1
        own = str(number) if mark else f"{number:02}"
        code_of[path[-1]] = code_of[path[-2]] + mark + own if path[1:] else own
    rows = [[code, name] for name, code in code_of.items()]
    return graph.table(rows, None, ["Code", "Title"]), ["--layout", "codes"], graph.renamed(code_of)


def indented(rng):
    graph = Graph(rng, True)
    indent, bullet = rng.choice([("  ", ""), ("\t", ""), ("  ", "- "), ("--", " ")])
    text = "".join(f"{indent * (len(path) - 1)}{bullet}{path[-1]}\n" for path in graph.paths())
    return text, ["--layout", "indented"], set(graph.links)


class JsonGraph(Graph):
    """JSON has a null of its own, so these are names."""

    words = (*WORDS, "NA", "NA", "None", "null")


def nested_json(rng):
    graph = JsonGraph(rng, True)
    field = rng.choice(["children", "Unterbegriffe"])

    def tree(name):
        return {"name": name, field: list(map(tree, graph.children(name)))}

    return json.dumps(list(map(tree, graph.roots))), ["--child", field, "--parent", "name"], set(graph.links)


def json_records(rng):
    graph = JsonGraph(rng, True)
    field, related = rng.choice([("child_ids", graph.children), ("parents", graph.parents)])
    records = [{"id": name, "note": "a", field: related(name)} for name in graph.names]
    return json.dumps(records, indent=1), [], set(graph.links)


def decoys(graph):
    """Fields that look like links, and are none."""
    rng = graph.rng
    every = {
        "crossrefs": [{"code": rng.choice(graph.names), "text": "See there."}],
        "see_also": rng.choice(graph.names),
        "synonyms": rng.sample(graph.names, 2),
        "meta": {"values": [{"pred": "match", "val": rng.choice(graph.names)}]},
        "level": rng.randint(0, 2),
    }
    return {field: value for field, value in every.items() if rng.random() < 0.8}


def wrapped(rng, value):
    return json.dumps(rng.choice([value, {"taxonomy": value}, {"version": "1.0", "info": {"id": 1}, "data": value}]))


def json_with_decoys(rng):
    graph = JsonGraph(rng, True)
    field, related = rng.choice([("children", graph.children), ("broader", graph.parents)])
    records = {name: {field: related(name)} | decoys(graph) for name in graph.names}
    listed = [{"id": name} | record for name, record in records.items()]
    texts = [wrapped(rng, records), wrapped(rng, listed), "\n".join(map(json.dumps, listed))]
    return rng.choice(texts), [], set(graph.links)


def json_nested_with_decoys(rng):
    graph = JsonGraph(rng, False)
    form = rng.choice(["list", "index", "bare only child"])

    def trees(names):
        records = {name: {"code": name, "children": trees(graph.children(name))} | decoys(graph) for name in names}
        if form == "bare only child" and len(names) == 1:
            return records[names[0]]
        return records if form == "index" else list(records.values())

    return wrapped(rng, trees(graph.roots)), [], set(graph.links)


def json_paths(rng):
    graph = JsonGraph(rng, False, without=">")
    records = [{"path": list(path)} | decoys(graph) for path in graph.paths()]
    return wrapped(rng, records), [], graph.by_path(" > ")


def json_codes(rng):
    _, options, links = codes(rng)
    graph = JsonGraph(rng, False)
    records = [{"code": code, "title": "t"} | decoys(graph) for code in sorted(set(itertools.chain(*links)))]
    return wrapped(rng, records), options, links


def json_lists(rng):
    graph = JsonGraph(rng, True)
    has_leaves = rng.random() < 0.3
    lists = {name: graph.children(name) for name in graph.names if has_leaves or graph.children(name)}
    return json.dumps(lists), ["--layout", "parent-child"], set(graph.links)


def json_keys(rng):
    graph = JsonGraph(rng, False)
    leaf = rng.choice([{}, [], None])

    def trees(names):
        return {name: trees(graph.children(name)) or leaf for name in names}

    return json.dumps(trees(graph.roots)), [], set(graph.links)


def obo_graph(rng):
    graph = JsonGraph(rng, True)
    id_of = {name: f"T:{at}" for at, name in enumerate(graph.names)}
    iri = {name: "http://purl.obolibrary.org/obo/" + id_of[name].replace(":", "_") for name in id_of}
    nodes = [{"id": iri[name], "lbl": name, "type": "CLASS"} | decoys(graph) for name in graph.names]
    edges = [{"sub": iri[child], "pred": "is_a", "obj": iri[parent]} for parent, child in graph.links]
    edges += [
        {"sub": iri[parent], "pred": "http://x.org/regulates", "obj": iri[child]} for parent, child in graph.links
    ]
    return json.dumps({"graphs": [{"nodes": nodes, "edges": edges}]}), [], graph.renamed(id_of)


JSON = [json_with_decoys, json_nested_with_decoys, json_paths, json_codes, json_lists, json_keys, obo_graph]
LAYOUTS = [headed_pairs, bare_pairs, spaced_pairs, ids, paths, children, parent_rows, levels, codes, indented]


@pytest.mark.sample(6)
@pytest.mark.parametrize("layout", [*LAYOUTS, nested_json, json_records, *JSON])
def test_the_same_links_come_back_or_none(layout):
    for seed in SEEDS:
        text, options, links = layout(random.Random(seed))
        expected = set(itertools.chain(*links)), links
        # Without options, a line or two of such names can be a good file of another layout.
        for given in [options, []] if options and len(links) > 4 else [options]:
            result = run(text, *given)
            if not result.exit_code:
                assert written() == expected, f"seed {seed} with {given}:\n{text}"
            elif given == options:
                assert expected in [read for read, _ in advised(result)], f"seed {seed}:\n{text}\n{result.stderr}"
