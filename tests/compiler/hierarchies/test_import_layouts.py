"""The kinds of hierarchy file that people publish. `a>b` stands for the rule `a :- b`."""

import json
from pathlib import Path

import pytest
from importing import advised, hierarchy, run, written

TOOLS = "tools>saws; tools>drills; saws>hacksaws"
IDS = "1>2; 2>3"
NESTED = {"name": "tools", "children": [{"name": "saws", "children": [{"name": "hacksaws"}]}, {"name": "drills"}]}
COCO = [
    {"id": 1, "name": "saw", "supercategory": "tool"},
    {"id": 2, "name": "drill", "supercategory": "tool"},
    {"id": 3, "name": "worker", "supercategory": "worker"},
]
PARTS = {"LabelName": "/m/1", "Subcategory": [{"LabelName": "/m/2", "Part": [{"LabelName": "/m/3"}]}]}
ROWS = "tools -1\nsaws 0\ndrills 0\nhacksaws 1\n"
CODES = "Code,Description\n1,Tools\n1.1,Saws\n1.1.1,Hacksaws\n"
TWO_LEVELS = "level1,level2\ntools,saws\ntools,other\npaint,other\n"
EBAY = {
    "category": {"categoryId": "1"},
    "childCategoryTreeNodes": [{"category": {"categoryId": "2"}, "parentHref": "x/1", "childCategoryTreeNodes": []}],
}
IMAGES = [{"id": number, "height": 4} for number in range(1, 9)]
# Two groups of two families of three kinds, and the links between their paths.
RANKS = [(f"g{kind // 6}", f"f{kind // 3}", f"k{kind}") for kind in range(12)]
BY_RANK = "; ".join(f"{a}>{a}/{b}; {a}/{b}>{a}/{b}/{c}" for a, b, c in RANKS)
LEAVES = [f"n{number}" for number in "abcdefghijklmnopqrstuvwx"]
OTHERS = "tools\n  other\npaint\n  other\n"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "options", "right"),
    [
        ("idx,name,parent_id\n1,Tools,\n2,Saws,1\n3,Hacksaws,2\n", "", IDS),
        ("Unique ID\tParent ID\tName\n1\t1\tTools\n2\t1\tSaws\n3\t2\tHacksaws\n", "", IDS),
        ("Unique ID\tParent ID\tName\n1\t\tTools\n2\t1\tSaws\n3\t2\tHacksaws\n", "", IDS),
        ("Nr;Titel;Oberbegriff\n1;Tools;\n2;Saws;1\n3;Hacksaws;2\n", "", IDS),
        (",id,parent_id,name\n0,1,0,Tools\n1,2,1,Saws\n2,3,2,Hacksaws\n", "", IDS),
        ("| id | parent |\n| --- | --- |\n| 1 | |\n| 2 | 1 |\n| 3 | 2 |\n", "", IDS),
        ("Ids\t\t\tRemarks\nid\tparent\tname\t\n1\t\tTools\t\n2\t1\tSaws\tsharp\n", "", "1>2"),
        ('id,parent,note\n1,,"first line\n# second line"\n2,1,\n', "", "1>2"),
        ("id,name,parent\n1,Tools,\n2,Saws,1.0\n3,Hacksaws,2.0\n", "", IDS),
        ("id,parents\na,\nb,\nc,a|b\n", "", "a>c; b>c"),
        ("id,parent1,parent2\na,,\nb,,\nc,a,b\n", "", "a>c; b>c"),
        ("id,children\na,b;c\nb,\nc,\n", "", "a>b; a>c"),
        ("id\tparent\tTier 1\tTier 2\n1\t\tTools\t\n2\t1\tTools\tSaws\n", "", "1>2"),
        ("category,subcategory\ntools,saws\ntools,drills\n", "", "tools>saws; tools>drills"),
        ("u,v,w\nx,saws,tools\nx,drills,tools\n", "--child v --parent w", "tools>saws; tools>drills"),
        ("x,saws,tools\nx,drills,tools\n", "--child 2 --parent 3", "tools>saws; tools>drills"),
        ("tools=>saws\ntools=>drills\nsaws=>hacksaws\n", "--layout parent-child --separator =>", TOOLS),
        ("tools saws\ntools drills\nsaws hacksaws\n", "--layout parent-child", TOOLS),
        ("Tools\nTools > Saws\nTools > AC/DC Welders\n", "", "Tools>Tools » Saws; Tools>Tools » AC/DC Welders"),
        (
            "# version 1\n7 - Tools\n12 - Tools > Saws\n31 - Tools > Nuts, Bolts & Screws\n",
            "",
            "Tools>Tools » Saws; Tools>Tools » Nuts, Bolts & Screws",
        ),
        (
            "gid://s/t   : Tools\ngid://s/t-1 : Tools > Saws\ngid://s/t-2 : Tools > Awls",
            "",
            "Tools>Tools » Saws; Tools>Tools » Awls",
        ),
        ("Tools\nTools/Saws\nTools/Nuts, Bolts\n", "", "Tools>Tools/Saws; Tools>Tools/Nuts, Bolts"),
        ("path\nTools\nTools/Saws\nTools/Nuts, Bolts\n", "", "Tools>Tools/Saws; Tools>Tools/Nuts, Bolts"),
        ("Tools\nTools / Saws\nTools / AC/DC\n", "", "Tools>Tools / Saws; Tools>Tools / AC/DC"),
        ("sci.med\nsci.space\n", "--layout paths --separator .", "sci>sci.med; sci>sci.space"),
        (ROWS, "--layout parent-row", TOOLS),
        (ROWS.replace(" ", "\t"), "--layout parent-row", TOOLS),
        (ROWS, "", TOOLS),
        ("Workshop\n\n" + ROWS.replace(" ", ","), "", TOOLS),
        (f"```json\n{json.dumps(NESTED)}\n```\n", "", TOOLS),
        (
            "Root\ttools\tpaint\ntools\tsaws\tdrills\tfiles\nsaws\thacksaws\n",
            "--layout children",
            f"Root>tools; Root>paint; tools>files; {TOOLS}",
        ),
        (CODES, "--layout codes", "1>1.1; 1.1>1.1.1"),
        ("1.1\n1.10\n1.10.2\n", "--layout codes", "1.1; 1.10>1.10.2"),
        ("A Food\nA01 Teeth, gums\nA01AB Rinses\n", "--layout codes", "A>A01; A01>A01AB"),
        ("Body;A01\nBreast;A01.236\nNipple;A01.236.500\n", "", "A01>A01.236; A01.236>A01.236.500"),
        ("A00-A09\nA00\nA00.1\nA00.2\n", "--layout codes", "A00-A09>A00; A00>A00.1; A00>A00.2"),
        ("A01\nA01.0\nA01.00\n", "--layout codes --separator=", "A01>A01.0; A01.0>A01.00"),
        ("level1,level2,level3\nA,B,D\nA,C,D\nA,C,\n", "", "A>A/B; A/B>A/B/D; A>A/C; A/C>A/C/D"),
        (TWO_LEVELS, "", "tools>tools/saws; tools>tools/other; paint>paint/other"),
        ("text,l1,l2\nhello,A,B\nagain,A,B\n", "", "A>A/B"),
        ("Tier 1,Tier 2\nA,B\n,C\n", "", "A>A/B; A>A/C"),
        ("7,A,\n9,A,B\n", "--layout levels", "A>A/B"),
        ("l1,l2\nA/B,C\nA,B\n", "", "A/B>A/B » C; A>A » B"),
        ("tools\n-- saws\n---- hacksaws\n-- drills\n", "--layout indented", TOOLS),
        ("- tools\n  - saws\n    - hacksaws\n  - drills\n", "", TOOLS),
        ("tools\n├── saws\n│   └── hacksaws\n└── drills\n", "", TOOLS),
        ("tools,,\n,saws,\n,,hacksaws\n,drills,\n", "--layout indented", TOOLS),
        (NESTED, "", TOOLS),
        ({"version": 2, "tree": NESTED}, "", TOOLS),
        (
            [
                {"id": "/x/1", "child_ids": ["/x/2", "/x/3"]},
                {"id": "/x/2", "child_ids": []},
                {"id": "/x/3", "child_ids": []},
            ],
            "",
            "/x/1>/x/2; /x/1>/x/3",
        ),
        (COCO, "", "tool>saw; tool>drill; worker"),
        (
            {"images": [{"id": 1, "file": "a/b.jpg"}, {"id": 2, "file": "a/c.jpg"}], "categories": COCO},
            "",
            "tool>saw; tool>drill; worker",
        ),
        ({"1": {"parent": None}, "2": {"parent": 1}, "3": {"parent": 2.0}}, "", IDS),
        ('{"id": 1}\n{"id": 2, "parent": 1}\n{"id": 3, "parent": {"id": 2}}\n', "", IDS),
        ([{"id": 1, "path": ["A"]}, {"id": 2, "path": ["A", "B/C"]}], "", "A>A » B/C"),
        ({"tools": ["saws", "drills"], "saws": ["hacksaws"]}, "", TOOLS),
        ({"tools": {"saws": {"hacksaws": {}}, "drills": None}}, "", TOOLS),
        ({"tools": [{"saws": ["hacksaws"]}, "drills"]}, "", TOOLS),
        ("id,name,Parents\na,A,Thing\nb,B,Thing\nc,C,a|b\n", "", "Thing>a; Thing>b; a>c; b>c"),
        ("id,parents\n1,\n2,\n3,1 2\n", "", "1>3; 2>3"),
        ("id,parents\na,[]\nb,[]\nc,\"['a', 'b']\"\n", "", "a>c; b>c"),
        (
            "Superclass\tClasses\nfish\tray, shark\ntrees\toak, palm\n",
            "",
            "fish>ray; fish>shark; trees>oak; trees>palm",
        ),
        ("taxon_id,ancestry,rank\n1,,a\n2,1,b\n3,1/2,c\n", "", IDS),
        ("child,parent\n1.0,\na,1.0\n", "", "1.0>a"),
        ("count,code,parent\n19,1,0\n11,7,1\n", "", "0>1; 1>7"),
        ("Version,2\nid,parent\n1,\n2,1\n3,2\n", "", IDS),
        ("Version,2\nid,path\n1,a\n2,a/b\n", "", "a>a/b"),
        ("path,notes,,\na,,,\na/b,,,\n", "", "a>a/b"),
        ("oak/tree\nfir/tree\n", "--layout child-parent", "tree>oak; tree>fir"),
        ("a/1\na/1.5\nb/c\n", "", "a>a/1; a>a/1.5; b>b/c"),
        ("a > b\n\tc > d\n\te\n", "", "a » b>c » d; a » b>e"),
        ("id,category\n7,A\n9,A > B, C\n4,A > D\n", "", "A>A » B, C; A>A » D"),
        (
            "".join(f"/a/{name} {row}\n" for row, name in enumerate(LEAVES)),
            "",
            "; ".join(f"a>a/{name}" for name in LEAVES),
        ),
        (
            "key,category\n" + "".join(f"{name},A > {name}\n" for name in LEAVES),
            "",
            "; ".join(f"A>A » {name}" for name in LEAVES),
        ),
        ([{"id": n, "parent": n - 1 or "#", "children": [n + 1] * (n < 4)} for n in range(1, 5)], "", f"{IDS}; 3>4"),
        (EBAY, "", "1>2"),
        ({"images": IMAGES, "categories": COCO[:1]}, "", "tool>saw"),
        ({"A1": "Tools", "A1-1": "Saws", "A1-2": "Drills"}, "", "A1>A1-1; A1>A1-2"),
        ({"0": "A", "1": "A > B", "2": "A > C"}, "", "A>A » B; A>A » C"),
        ("grandparent,parent,child\n" + "".join(f"{a},{b},{c}\n" for a, b, c in RANKS), "", BY_RANK),
        ("species,genus,family\n" + "".join(f"{c},{b},{a}\n" for a, b, c in RANKS), "", BY_RANK),
        (PARTS, "", "/m/1>/m/2; /m/3"),
        (PARTS, "--part-of", "/m/1>/m/2; /m/2>/m/3"),
    ],
)
def test_a_file_gives_its_links(text, options, right):
    result = run(text if isinstance(text, str) else json.dumps(text), *options.split())
    assert result.exit_code == 0, result.stderr
    assert written() == hierarchy(right)


@pytest.mark.parametrize(
    ("text", "options", "cause", "right"),
    [
        ("tools saws\ntools drills\nsaws hacksaws\n", "", "cannot tell the child from the parent", TOOLS),
        ("Oben,Unten\ntools,saws\ntools,drills\nsaws,hacksaws\n", "", "cannot tell the child from the parent", TOOLS),
        (
            '{"saws": "tools", "drills": "tools", "hacksaws": "saws"}',
            "",
            "cannot tell the child from the parent",
            TOOLS,
        ),
        ("A,Food\nA01,Teeth\nA01B,Rinses\n", "", "cannot tell", "A>A01; A01>A01B"),
        ("01\n01.1\n01.11\n", "", "several ways", "01>01.1; 01.1>01.11"),
        ("Art,Gattung,Familie\n" + "".join(f"{c},{b},{a}\n" for a, b, c in RANKS), "", "cannot tell", BY_RANK),
        (
            "Code,Group,Code,Family,Code,Kind\n"
            + "".join(f"{a[1:]},{a},{b[1:]},{b},{c[1:]},{c}\n" for a, b, c in RANKS),
            "",
            "cannot tell",
            BY_RANK,
        ),
        ('[{"sku": "x", "in": ["A", "B"]}, {"sku": "y", "in": ["A", "C"]}]', "", "cannot tell", "A>A » B; A>A » C"),
        (OTHERS, "", "several ways", "tools>other; paint>other"),
        (OTHERS, "--layout indented", "several ways", "tools>tools/other; paint>paint/other"),
        ("Reich,Stamm\nA,B\nA,C\n", "--layout levels", "several ways", "A>A/B; A>A/C"),
        ("Reich,Stamm\nA,B\nA,C\n", "--layout levels", "several ways", "Reich>Reich/Stamm; A>A/B; A>A/C"),
        (ROWS, "--layout child-parent", "does not fit --layout child-parent", TOOLS),
        (CODES, "--layout child-parent", "does not fit --layout child-parent", "1>1.1; 1.1>1.1.1"),
        (TWO_LEVELS, "--layout parent-child", "does not fit", "tools>tools/saws; tools>tools/other; paint>paint/other"),
    ],
)
def test_a_refusal_advises_a_command_that_gives_the_right_links(text, options, cause, right):
    result = run(text, *options.split())
    assert (result.exit_code, Path("out").exists()) == (1, False)
    assert cause in result.stderr
    followed = list(advised(result))
    assert hierarchy(right) in [read for read, _ in followed]
    for (_, links), said in followed:
        sample = said.split(";")[0].replace('"', "")
        assert any(sample.startswith(child) and f" implies {parent}" in sample for parent, child in links)


def test_a_large_tree_shows_which_way_up_it_is():
    links = {(f"n{child // 4}", f"n{child}") for child in range(1, 60)}
    for order in (1, -1):
        assert run("".join(" ".join(link[::order]) + "\n" for link in sorted(links))).exit_code == 0
        assert written()[1] == links


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog\nAC/DC\nbird\nfish\n",
        "id,name\n" + "".join(f"{number},name {number}\n" for number in range(1, 40)),
        "id,name,depth\n1,a,0\n2,b,1\n3,c,2\n4,d,1\n5,e,2\n",
        "".join(
            f"{colour} {animal}{at}\n" for at, colour in enumerate("abcdefghijklmnopqrstuvwxyz") for animal in "xy"
        ),
        "level,name\n" + "".join(f"{row % 3},{name}\n" for row, name in enumerate(LEAVES)),
        json.dumps(IMAGES),
        "{}",
        '{"name": "model", "layers": 3}',
    ],
)
def test_a_file_without_a_hierarchy_is_refused(text):
    assert run(text).exit_code == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,parent\n1,\n2,1\n", "--child code", "in: error: there is no column code; give a number from 1 to 2"),
        ("a -1\nb 7\n", "--layout parent-row", "in:2:1: error: expected a name, then its parent's row from 0 to 1"),
        ("a -1\nb 0\nb 1\n", "--layout parent-row", "in:3:1: error: b already names the row on line 2"),
        ("a\n    b\n\tc\n", "--layout indented", "in:3:1: error: this line's parent depends on the width of a tab"),
        ('[{"id": 1},\n {"id": 2,]', "", "in:2:11: error: this is not valid JSON"),
    ],
)
def test_faults_are_located(text, options, message):
    assert run(text, *options.split()).stderr.startswith(message)


def test_a_parent_without_a_row_gets_a_warning():
    result = run("id,name,parent\n1,Tools,\n2,Saws,1\n3,Hacksaws,22\n")
    assert result.stderr == 'in:4:1: warning: the parent "22" has no row; it becomes a root\n'


def test_no_command_is_advised_for_a_list_of_names():
    assert "found no hierarchy" in run("".join(f"{name}1\t{name} {name}\n" for name in LEAVES)).stderr


def test_rows_of_several_relations_are_refused():
    assert (
        "error: every row would be read as a link, whatever its relation"
        in run("child,relation,parent\nb,is_a,a\nc,regulates,a\n").stderr
    )


def test_a_model_may_know_labels_by_name():
    Path("labels").write_text("Hacksaws\nTools\n")
    run("idx,name,parent_id\n1,Tools,\n2,Saws,1\n3,Hacksaws,2\n", "--labels", "labels")
    assert written() == hierarchy("Tools>Hacksaws")
