"""Forms that published hierarchies have: nothing in them is dropped, and nothing invented."""

import json
from pathlib import Path

import pytest
from importing import advised, hierarchy, run, written

OBO = "http://purl.obolibrary.org/obo/"
LINEAGE = "u1;aves;;;bird\nu2;aves;corvidae;;crow family\nu3;aves;corvidae;pica;magpie\nu4;aves;paridae;;tit family\n"
LINEAGE += "u5;aves;paridae;parus;great tit\n"
SUBTYPES = 'id,label,subTypeOf\nT1,tool,\nT2,saw,T1\nT3,power tool,T1\nT4,jigsaw,"T2, T3"\nT5,drill,"T3, X9"\n'
REGIONS = {"EU": ["fr", "de"], "NA": ["us", "ca"]}
CODES = "--layout codes"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(content, options=""):
    return run(content if isinstance(content, str) else json.dumps(content), *options.split())


def codes(text):
    return "code,title\n" + "".join(f"{code},thing {at}\n" for at, code in enumerate(text.split()))


def graph(prefix, *edges, **more):
    """Terms 1 to 4. Their metadata looks like links."""
    values = [{"pred": "http://example.org/v#match", "val": f"MATCH:{at}"} for at in range(3)]
    nodes = [
        {"id": f"{prefix}{at}", "lbl": f"term {at}", "type": "CLASS", "meta": {"basicPropertyValues": values}}
        for at in range(1, 5)
    ]
    links = [{"sub": f"{prefix}{child}", "pred": pred, "obj": f"{prefix}{parent}"} for child, pred, parent in edges]
    return {"graphs": [{"nodes": nodes + more.get("nodes", []), "edges": links}]}


def keyed(tree, parent=None):
    return {code: {"code": code, "children": keyed(below, code), "parent": parent} for code, below in tree.items()}


@pytest.mark.parametrize(
    ("content", "options", "right"),
    [
        (
            graph("http://example.org/t/T_", (2, "is_a", 1), (3, "is_a", 1), (4, "is_a", 2)),
            "",
            "T_1>T_2; T_1>T_3; T_2>T_4",
        ),
        (SUBTYPES, "--child id --parent subTypeOf", "T1>T2; T1>T3; T2>T4; T3>T4; T3>T5; X9>T5"),
        (
            {"nodes": [{"id": each} for each in "abcd"], "edges": [{"child": each, "parent": "a"} for each in "bc"]},
            "",
            "a>b; a>c; d",
        ),
        (
            "name,supercategory,kingdom\nworm,Animalia,Animalia\nraven,Birds,Animalia\n",
            "",
            "Animalia>worm; Birds>raven",
        ),
        ("id,name,parent_id,root_id\n2,Fruit,1,1\n3,Apple,2,1\n5,Saws,4,4\n", "", "1>2; 2>3; 4>5"),
        ({"id": 2, "parent_id": 1, "children_data": [{"id": 3, "children_data": [{"id": 4}]}]}, "", "2>3; 3>4"),
        (
            "scientific_name,genus,family\nPica pica,Pica,Corvidae\n",
            "",
            "Corvidae>Corvidae/Pica; Corvidae/Pica>Corvidae/Pica/Pica pica",
        ),
        (
            "Segment,Segment Name,Family,Family Name\n10,Live,11,Animals\n20,Mineral,21,Ores\n",
            "--layout levels --parent Segment --child Family",
            "10>10/11; 20>20/21",
        ),
        ("CODE,EN\n03000000-1,a\n03100000-2,b\n", CODES, "03000000-1>03100000-2"),
        (SUBTYPES, "", "T1>T2; T1>T3; T2>T4; T3>T4; T3>T5; X9>T5"),
        (REGIONS, "", "EU>fr; EU>de; NA>us; NA>ca"),
        ([{"name": "us", "parent": "NA"}, {"name": "fr", "parent": "EU"}], "", "NA>us; EU>fr"),
        ("child,parent\nNA,\nus,NA\nfr,EU\n", "", "NA>us; EU>fr"),
        (LINEAGE, "--layout levels --labels in", "u1>u2; u2>u3; u1>u4; u4>u5"),
        (LINEAGE + "u6;;;;blank\n", "--layout levels --labels in", "u1>u2; u2>u3; u1>u4; u4>u5; u6"),
        (codes("11 111 31-33 311 321"), CODES, "11>111; 31-33>311; 31-33>321"),
        (codes("A00-B99 A00-A09 A00 A00.1 B00"), CODES, "A00-B99>A00-A09; A00-A09>A00; A00>A00.1; A00-B99>B00"),
        (codes("001-009 001 001.0 009"), CODES, "001-009>001; 001>001.0; 001-009>009"),
        (codes("01 01-01 01-02 02 02-03"), CODES, "01>01-01; 01>01-02; 02>02-03"),
        (
            codes("03000000-1 03100000-2 03110000-5 03200000-3"),
            CODES,
            "03000000-1>03100000-2; 03100000-2>03110000-5; 03000000-1>03200000-3",
        ),
        (
            codes("10000000 10100000 10101500 10101501 10101510 10101511 10110000"),
            CODES,
            "10000000>10100000; 10100000>10101500; 10101500>10101501; 10101500>10101510; 10101500>10101511; "
            "10000000>10110000",
        ),
        ("Seq. No.,Code,Title\n1,11,Farming\n2,111,Crops\n3,12,Mining\n", CODES, "11>111; 12"),
        (
            {
                code: {"code": code, "crossrefs": [{"code": "111", "text": "See there."}]}
                for code in ("11", "111", "21")
            },
            CODES,
            "11>111; 21",
        ),
        (
            keyed(
                {"TOOL": {"SAW": {"HACK": {}, "JIG": {}}, "DRILL": {"AUGER": {}}, "FILE": {"RASP": {}, "NEEDLE": {}}}}
            ),
            "",
            "TOOL>SAW; SAW>HACK; SAW>JIG; TOOL>DRILL; DRILL>AUGER; TOOL>FILE; FILE>RASP; FILE>NEEDLE",
        ),
        ({"people": {"children": {"boys": {}}, "adults": {}}}, "", "people>children; children>boys; people>adults"),
        ({"children": [{"name": "a", "children": [{"name": "b"}]}, {"name": "c"}]}, "", "a>b; c"),
        ({"name": "a", "items": [{"name": "b", "items": [{"name": "c"}]}]}, "", "a>b; b>c"),
        (keyed({"a": {"b": {}}}, "top"), "--child code --parent parent", "top>a; a>b"),
        ("1 -1\n2 1\n3 1\n4 2\n5 2\n", "", "1>2; 1>3; 2>4; 2>5"),
        ({"tools": ["saws"]}, "", "tools>saws"),
        ({"name": "a", "children": [{"name": "b"}]}, "--parent name", "a>b"),
        ([{"name": "tools", "note": "x", "children": ["saws", "drills"]}], "", "tools>saws; tools>drills"),
        (
            [
                {"id": 1, "name": "crow", "class": "Aves", "supercategory": "bird"},
                {"id": 2, "name": "tit", "class": "Aves", "supercategory": "bird"},
            ],
            "",
            "bird>crow; bird>tit",
        ),
    ],
)
def test_a_published_form_gives_its_links(content, options, right):
    result = imported(content, options)
    assert result.exit_code == 0, result.stderr
    assert written() == hierarchy(right)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id,name,parent\n1,A,\n,B,1\n3,C,1\n", "", "in:3:1: error: this record gives no label"),
        (codes("1 1.1") + ",Total\n", CODES, "in:4:1: error: this record gives no label"),
        ("l1,l2,note\nA,B,x\n,,y\n", "", "in:3:1: error: this record gives no label"),
        ("id,parent,broader\na,,\nb,,\nc,a,b\n", "", "in:4:1: error: c names the parent b, but is not read as its"),
        ("code,parent\n1,\n2,\n1.1,2\n", CODES, 'in:4:1: error: "1.1" names the parent "2", but is not read as its'),
        ("id,parent,name\n1,,A\n2,,B\n3,1,C\n3,2,D\n", "", "in:5:1: error: C and D both have the id 3"),
        ("child,parent\nfr,EU\nus,NA\n", "", "in:3:1: error: NA may be a name or no parent"),
        ({"id": "a", "children": [{"id": "b"}, {"size": 2}]}, "", "in: error: at .children[1]: this record gives no"),
        (
            {"id": "a", "children": [{"id": "b"}, {"id": "c", "parent": "b"}]},
            "",
            "in: error: at .children[1]: c names the parent b",
        ),
        (
            [{"name": "a", "subcategories": [{"name": "b", "items": [{"name": "c"}]}]}],
            "",
            "in: error: at [0].subcategories[0].items: these records would be left out",
        ),
        ([{"id": 2, "parent": 1, "kids": [{"id": 3, "parent": 2}]}], "", "in: error: at [0].kids: these records"),
        ({"a": ["b"], "c": [["d"]]}, "--layout parent-child", "in: error: at .c[0]: found no hierarchy"),
        ({"classes": ["cat", "dog"]}, "", "in: error: cannot tell"),
        ("level1,level2,label\nA,B,x\nA,B,y\n", "", "in:2:1: error: this file can be read in several ways"),
        ({"tools": {"saws": "A saw cuts."}}, "", "in: error: at .tools.saws: found no hierarchy"),
        ({"a": [{"id": 2, "parent": 1}], "b": [{"id": 4, "parent": 3}]}, "", "in: error: both .a and .b hold records"),
        ({"graphs": [{"edges": [{"sub": "a"}]}]}, "", "in: error: at .graphs[0].edges[0]: expected `nodes`"),
        (codes("10000000 10100000 10110000 10120000 10130000"), CODES, "in: error: found no hierarchy"),
    ],
)
def test_a_record_that_would_be_lost_is_an_error(content, options, message):
    result = imported(content, options)
    assert (result.exit_code, Path("out").exists()) == (1, False)
    assert result.stderr.startswith(message)


def test_a_field_that_only_looks_like_a_link_is_not_taken_unasked():
    result = imported([{"id": "a"}, *({"id": name, "see_also": "a"} for name in "bcd")])
    assert result.exit_code == 1
    assert [read for read, _ in advised(result)] == [hierarchy("a>b; a>c; a>d")]


def test_a_name_such_as_na_keeps_its_rules_in_a_model():
    Path("labels").write_text("EU\nNA\nfr\nde\nus\nca\n")
    assert imported(REGIONS, "--labels labels").stdout.startswith("out: 6 labels, 4 rules")
    assert written() == hierarchy("EU>fr; EU>de; NA>us; NA>ca")


def test_labels_that_leave_no_rule_are_an_error():
    Path("labels").write_text("fr\nus\nmars\n")
    result = imported(REGIONS, "--labels labels")
    assert (result.exit_code, result.stdout, Path("out").exists()) == (1, "", False)
    assert "no rule is left: the hierarchy has 2 of the 3 labels in labels, and none of those lies" in result.stderr


def test_the_summary_shows_only_the_links_that_were_written():
    Path("labels").write_text("c\na\n")
    lines = imported("child,parent\nb,a\nc,b\nd,e\n", "--labels labels").stdout.splitlines()
    assert lines == ["out: 2 labels, 1 rule", "  1 root: a", "  depth: 2 levels", "  c implies a"]


@pytest.mark.parametrize("text", ["0,1,0\n1,1,0\n0,0,1\n", "id,parent,child\nx,1,0\ny,1,1\nz,0,0\n"])
def test_a_table_of_0s_and_1s_gets_no_offers(text):
    result = imported(text)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "this table of 0s and 1s is no hierarchy" in result.stderr


def test_an_obo_graph_is_read_as_its_obo_file_is():
    old = {"id": f"{OBO}GO_5", "type": "CLASS", "meta": {"deprecated": True}}
    edges = (2, "is_a", 1), (3, f"{OBO}BFO_0000050", 2), (4, f"{OBO}RO_0002211", 1), (5, "is_a", 1)
    content = graph(f"{OBO}GO_", *edges, nodes=[old, {"id": f"{OBO}BFO_0000050", "type": "PROPERTY"}])
    assert "left out 1 part_of link, at .graphs[0].edges[1]" in imported(content).stderr
    assert written() == hierarchy("GO:1>GO:2; GO:3; GO:4")
    imported(content, "--part-of")
    assert written() == hierarchy("GO:1>GO:2; GO:2>GO:3; GO:4")


def test_a_list_of_items_is_not_dropped_and_a_depth_is_no_parent():
    assert (
        "would be left out" in imported({"name": "garden", "children": [{"name": "hoses", "items": ["flat"]}]}).stderr
    )
    result = imported("id,name,level\n1,Food,0\n2,Fruit,1\n3,Apple,2\n4,Tools,0\n5,Saws,1\n")
    assert result.exit_code == 1
    assert "child-parent" not in result.stderr


def test_codes_that_may_be_siblings_or_levels_get_both_commands():
    result = imported(codes("01 01.1 01.11 01.12"), CODES)
    assert result.exit_code == 1
    readings = "01>01.1; 01.1>01.11; 01.1>01.12", "01>01.1; 01>01.11; 01>01.12"
    assert [read for read, _ in advised(result)] == list(map(hierarchy, readings))
