"""Label files that are tables, or that give each name its index."""

import pytest

from shieldc import ShieldError
from shieldc.compiler.frontend.label_files import read_label_file
from shieldc.compiler.frontend.source import text_source

TAGS = "tag_id,name,category,count\n901,tool,0,500\n902,saw,0,120\n903,drill,0,80\n"


@pytest.mark.parametrize(
    "text",
    [
        TAGS,
        TAGS.replace(",", ";"),
        TAGS.replace(",", "\t"),
        f"Tags, March\n\n{TAGS}",
        "tool 0\nsaw 1\ndrill 2\n",
        "saw\t2\ntool\t1\ndrill\t3\n",
        "0,tool\n1,saw\n2,drill\n",
        'index,mid,display_name\n0,/m/a,"tool"\n1,/m/b,"saw"\n2,/m/c,"drill"\n',
        "class_id,label,category\n2,drill,power\n0,tool,any\n1,saw,hand\n",
        ",label,count\n0,tool,5\n1,saw,4\n2,drill,3\n",
        "\tlabel\tcount\n0\ttool\t5\n1\tsaw\t4\n2\tdrill\t3\n",
        "label\ntool\nsaw\ndrill\n",
        "tool,saw,drill\n0.5,nan,1e-3\n0,1,\n",
    ],
)
def test_a_table_is_read_by_its_column_of_names(text):
    assert read_label_file(text_source("labels.csv", text)) == ("tool", "saw", "drill")


@pytest.mark.parametrize("text", ["name\ndate\ncity\n", "grade 1\ngrade 2\n", "route 66\narea 51\n", "0\n1\n2\n"])
def test_a_list_keeps_its_lines(text):
    assert read_label_file(text_source("labels.txt", text)) == tuple(text.splitlines())


def test_a_name_may_be_a_number():
    assert read_label_file(text_source("in", TAGS.replace("tool", "2020"))) == ("2020", "saw", "drill")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TAGS.replace("name,category", "Wort,Art"), "in:1:1: .* give the column of names the heading `name`"),
        ("tag_id,name,count\n901,,5\n902,,4\n", "in:1:1: .* several columns"),
        ("id,cat,dog\na.jpg,0.1,0.2\n", "in:1:1: .* or keep only the header"),
        ("id,common_name,latin_name\n1,crow,Corvus\n", "both common_name and latin_name could hold the labels"),
        ("id,name\n7,nuts, bolts\n9,saw\n", "in:2:1: error: this row has 3 cells, not 2"),
        ("id,name,count\n7,,1\n9,saw,2\n", "in:2:1: error: column 0 has no name"),
    ],
)
def test_an_unclear_table_is_refused(text, message):
    with pytest.raises(ShieldError, match=message):
        read_label_file(text_source("in", text))
