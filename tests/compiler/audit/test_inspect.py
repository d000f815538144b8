"""`shieldc inspect` as an auditor runs it, and its page in a browser."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from support import ROOT, compile_ordered, data_file, require_torchscript

from shieldc.compiler.audit.page import html_page
from shieldc.compiler.audit.verify import Verdict
from shieldc.compiler.cli.main import main
from shieldc.runtime.stored.archive import Artefact
from shieldc.runtime.stored.rules import Statement

RULES = "labels a b c d\nc7 c :- a\nnot c :- b\n"
AWKWARD_NAMES = ["</script><b>", "=1+1", '"); x = (', "<!--<script>", "\x1b[2J\x9b\u202e\n"]
AWKWARD_RULES = (
    "labels {0} {1} {2} {3} {4}\n{1} :- {0}  # </pre><b>bold</b>\x1b[31m\n{4} :- {2}\nnot {4} :- {3}\n".format(
        *map(json.dumps, AWKWARD_NAMES)
    )
)
PASSED = Verdict(proved=("G1",), tested=(), failures=(), caveats=(), runs_its_source=True)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text=RULES, name="shield.pt", **options):
    require_torchscript()
    compile_ordered(text=text, **options).save(name)
    return name


def run(*args):
    return CliRunner().invoke(main, ["inspect", *args], catch_exceptions=False)


def inspected(*args):
    result = run(*args)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def replace_member(path, name, data):
    """Rewrites one file in the archive, or drops it if `data` is None."""
    members = Artefact(path).members | {name: data}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            if content is not None:
                archive.writestr(f"archive/{member}", content)


def page_of(path, verdict=PASSED):
    Path("page.html").write_text(html_page(Artefact(path), verdict), encoding="utf-8")
    return Path("page.html")


def is_safe_for_a_terminal(text):
    return text.replace("\n", "").isprintable()


def test_summary():
    summary = inspected(saved(scores="logits", fixed=["a"]))
    facts = dict(re.split(r" {2,}", line) for line in summary.splitlines())
    assert facts["rules"] == f"SHA-256 {hashlib.sha256(RULES.encode()).hexdigest()}"
    assert facts["labels"] == "a, b, c, d"
    assert facts["size"] == "4 labels, 2 statements; ordered repair, 3 compiled rules in 2 strata"
    assert facts["compiled"].startswith("2 heads, 1 derived rule, 1 split rule; ")
    assert (facts["scores"], facts["fixed"]) == ("logits", "a")
    assert re.fullmatch(r"shieldc \S+, torch \S+", facts["built with"])


def test_strata_trace_derived_and_split_rules_as_the_docs_show():
    strata = inspected(saved(), "--strata")
    assert "not b :- a  # derived from lines 2-3\n" in strata
    assert "c :- a  # line 2; split on b into\n      c :- a, b\n      c :- a, not b\n" in strata
    docs = (ROOT / "docs" / "audit.md").read_text(encoding="utf-8")
    assert RULES in docs
    assert strata in docs


def test_rules_that_an_option_added_cite_it():
    path = saved(detection_forced=True)
    assert "# --detection-forced" in inspected(path, "--strata")
    view = json.loads(inspected(path, "--json"))
    assert view["labels"] == [None, "a", "b", "c", "d"]
    assert view["statements"][-1] == {"rule": "y_0 :- c", "line": 0, "tag": ""}


def test_json():
    view = json.loads(inspected(saved(), "--json"))
    assert (view["view"], view["text"], view["core"]) == (1, RULES, ["a", "d"])
    assert view["statements"][0] == {"rule": "c :- a", "line": 2, "tag": "c7"}
    derived = {"rule": "not b :- a", "statements": [0, 1], "lines": [2, 3], "derived": True, "split_into": []}
    assert view["strata"][0] == [{"label": "b", "column": 1, "split_on": None, "rules": [derived]}]
    assert view["strata"][1][0]["split_on"] == "b"
    assert view["strata"][1][0]["rules"][0]["split_into"] == ["c :- a, b", "c :- a, not b"]
    docs = (ROOT / "docs" / "audit.md").read_text(encoding="utf-8")
    fields = [*view, *view["size"], *view["options"], *view["statements"][0], *view["strata"][0][0], *derived]
    assert [field for field in fields if f"`{field}`" not in docs] == []


def test_code_is_the_stored_source_and_is_not_run():
    path = saved()
    assert inspected(path, "--code") == Artefact(path).members["extra/shield.py"].decode()
    with open(saved(name="shield.py"), "ab") as stream:
        stream.write(b"open('ran', 'w')\r# \x1b[2K\xff\n")
    assert inspected("shield.py", "--code").endswith("\nopen('ran', 'w')\\r# \\u001b[2K\\xff\n")
    assert not Path("ran").exists()


@pytest.mark.parametrize("older", [None, "named.pt", "ordered.pt"])
@pytest.mark.parametrize("edit", [lambda source: b"# planted\n", lambda source: source + b"# planted\n"])
def test_a_source_that_is_not_the_code_is_never_shown(older, edit):
    path = shutil.copy(ROOT / "tests" / "formats" / "1" / older, "shield.pt") if older else saved()
    source = Artefact(path).members["extra/shield.py"]
    shown = inspected(path, "--code")
    assert (shown == source.decode()) == (not older)
    replace_member(path, "extra/shield.py", edit(source))
    result = run(path, "--code")
    assert (result.exit_code, result.stdout) == ((0, shown) if older else (1, ""))
    assert ("another version wrote this file" if older else "is not the code that runs") in result.stderr
    assert run(path, "--html", "page.html").exit_code == 1
    assert "planted" not in Path("page.html").read_text(encoding="utf-8")


def test_a_file_without_source():
    path = saved()
    replace_member(path, "extra/shield.py", None)
    result = run(path, "--code")
    assert result.exit_code == 1
    assert "holds no commented source" in result.stderr
    assert "holds no commented source" in page_of(path).read_text(encoding="utf-8")


def test_awkward_names_are_text_in_a_terminal():
    path = saved(AWKWARD_RULES)
    for flags in ([], ["--strata"], ["--code"], ["--json"]):
        text = inspected(path, *flags)
        assert is_safe_for_a_terminal(text)
        assert all(json.dumps(name) in text for name in AWKWARD_NAMES)
    view = json.loads(text)
    assert (view["labels"], view["text"]) == (AWKWARD_NAMES, AWKWARD_RULES)


def test_only_the_page_imports_torch():
    program = (
        "import sys; from shieldc.compiler.cli.main import main\n"
        "for flags in [], ['--code'], ['--strata'], ['--json']:\n"
        "    assert not main(['inspect', sys.argv[1], *flags], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", program, saved()], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["missing.pt"], 1, "cannot read the file"),
        (["shield.pt", "--code", "--json"], 2, "choose one of"),
        (["shield.pt", "--html", "shield.pt"], 1, "would overwrite an input"),
        (["shield.pt", "--html", "missing/page.html"], 1, "cannot write the file"),
    ],
)
def test_mistakes(args, status, message):
    before = Path(saved()).read_bytes()
    result = run(*args)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert Path("shield.pt").read_bytes() == before


def test_the_same_file_gives_the_same_page():
    shutil.copy(saved(), "copy.pt")
    assert inspected("shield.pt", "--html", "first.html") == "first.html: verification passed\n"
    inspected("copy.pt", "--html", "second.html")
    assert Path("first.html").read_bytes() == Path("second.html").read_bytes()
    assert b"Verification passed" in Path("first.html").read_bytes()


def test_a_failed_verification_still_writes_the_page():
    other = Artefact(saved(RULES.replace("not c", "c"), "other.pt")).members["extra/manifest.json"]
    replace_member(saved(), "extra/manifest.json", other)
    result = run("shield.pt", "--html", "page.html")
    assert result.exit_code == 1
    assert "verification failed" in result.stderr
    page = Path("page.html").read_text(encoding="utf-8")
    assert "<title>FAILED" in page
    assert '<pre class="failure">' in page
    assert "Verification passed" not in page


@pytest.mark.parametrize(
    ("options", "promise"),
    [
        ({}, "every two-literal clause sum to at least 1"),
        ({"scores": "logits"}, "every two-literal clause sum to at least 0"),
        ({"coherency": "pishield"}, "Does not apply: pishield"),
        ({"threshold": 0.3}, "Does not apply at thresholds"),
        ({"detection_label": True}, "Does not apply: it covers only"),
        ({"detection_forced": True}, "every rule that --detection-forced adds"),
        ({"detection_threshold": 0.25}, "The others pass through, and may break the rules"),
    ],
)
def test_guarantees_follow_the_options(options, promise):
    assert promise in page_of(saved(**options)).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("chromium and chromedriver are not both on PATH")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [*flags.split(), "disable-sync", "disable-dev-shm-usage", "window-size=1200,900"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def page(browser):
    """The browser, for a test that must leave no script error or policy violation in its console."""
    yield SimpleNamespace(
        open=lambda path: browser.get(path.resolve().as_uri()),
        find=lambda selector: browser.find_element("css selector", selector),
        texts=lambda selector: browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((found) => found.textContent)", selector
        ),
        evaluate=lambda expression: browser.execute_script(f"return {expression}"),
    )
    assert browser.get_log("browser") == []


def listed(page):
    return page.evaluate("[...document.querySelectorAll('#rows td:nth-child(3)')].map((td) => td.firstChild.data)")


def test_the_table_filters_and_quotes_its_sources(page):
    page.open(page_of(saved()))
    assert listed(page) == ["c :- a", "not c :- b", "not b :- a", "c :- a", "not c :- b"]
    page.find("#search").send_keys("NOT C")
    assert listed(page) == ["not c :- b"] * 2
    page.find("#search").send_keys("(")
    assert (listed(page), page.texts("#count")) == ([], ["No rule matches"])
    page.find(".band").click()
    assert listed(page) == ["not b :- a"]
    page.find("#rows summary").click()
    assert page.texts("#rows pre") == ["2: c7 c :- a\n3: not c :- b"]
    page.find("#clear").click()
    page.find("#line").send_keys("2")
    assert listed(page) == ["c :- a", "not b :- a", "c :- a"]
    page.find("#kind").send_keys("split")
    assert page.texts("#rows .half") == ["c :- a, b", "c :- a, not b"]
    assert listed(page) == ["c :- a"]


def test_awkward_names_are_text_on_the_page(page):
    path = saved(AWKWARD_RULES)
    manifest = json.loads(Artefact(path).members["extra/manifest.json"])
    tag = Statement.__struct_fields__.index("tag")
    manifest["statements"][0][tag] = manifest["versions"]["torch"] = "<b>\x1b"
    replace_member(path, "extra/manifest.json", json.dumps(manifest))
    failed = Verdict((), (), failures=("</pre><b>\n=1+1",), caveats=("<b>",), runs_its_source=True)
    page.open(page_of(path, failed))
    page.find("#rows summary").click()
    assert (page.texts("b"), len(page.texts("script"))) == ([], 2)
    for section in ("#summary", "#picture", "#rows", "#listing"):
        [text] = page.texts(section)
        assert is_safe_for_a_terminal(text)
        assert all(json.dumps(name) in text for name in AWKWARD_NAMES)
    assert page.texts("#rows pre")[0].endswith("# </pre><b>bold</b>\\u001b[31m")
    assert page.texts("#rows summary")[0] == "line 2, tag <b>\\u001b"
    assert page.texts("pre.failure") == ["</pre><b>\n=1+1"]
    assert page.evaluate("scrollY > 0 && document.getElementById('alarm').getBoundingClientRect().top === 0")
    page.find("#search").send_keys("=1+1")
    assert listed(page) == ['"=1+1" :- "</script><b>"'] * 2


def test_the_page_is_styled_and_can_request_nothing(page, browser):
    path = saved()
    page.open(page_of(path))
    assert "".join(page.texts("#listing pre")) == inspected(path, "--code")
    assert page.find(".keyword").value_of_css_property("color") != page.find("h1").value_of_css_property("color")
    assert page.evaluate("performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
    assert page.evaluate("fetch('data:,').then(() => 'fetched', () => 'refused')") == "refused"
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_a_shield_without_rules(page):
    with pytest.warns(UserWarning, match="no rules"):
        path = saved("", num_labels=2)
    page.open(page_of(path))
    assert page.texts("#count") == ["No rule matches"]
    assert inspected(path, "--strata") == "core: 2 labels, corrected by no rule\n  y_0\n  y_1\n"


def test_a_deep_shield_is_drawn_in_bands(page):
    page.open(page_of(saved("".join(f"{label + 1} :- {label}\n" for label in range(65)))))
    bands = page.texts(".band text:first-of-type")
    assert (len(bands), bands[0], bands[-1]) == (22, "1\N{EN DASH}3", "64\N{EN DASH}65")
    page.find("#next").click()
    assert page.texts("#count") == ["51\N{EN DASH}100 of 130"]
    page.find("#search").send_keys("y_6")
    assert len(listed(page)) == 16
    page.find("#whole").click()
    assert listed(page) == ["y_6 :- y_5", "y_7 :- y_6"] * 2


def test_the_gene_ontology_stays_light(page):
    path = page_of(saved(data_file("hmc/go.txt").read_text()))
    page.open(path)
    assert path.stat().st_size < 4e6
    assert page.evaluate("document.querySelectorAll('*').length") < 20_000
    assert page.texts("#count") == ["1\N{EN DASH}50 of 11,654"]
