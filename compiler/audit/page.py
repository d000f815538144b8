"""The page that `shieldc inspect --html` writes: one file, which requests nothing."""

import base64
import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pygments.lexers.python import PythonLexer
from pygments.token import Token

from ...runtime.stored.archive import Artefact
from ...runtime.stored.format_rules import (
    LINE_BREAK,
    fits_on,
    format_lines,
    format_name,
    format_named,
    format_place,
    format_softmax,
)
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Statement, first_parts
from ...runtime.text import abridged, counted, printable
from ..repairs import repair_of
from ..targets.rendering import render
from .inspecting import HeadView, ShieldView, source_text, summary, view_of

if TYPE_CHECKING:
    from .verify import Verdict

_MAX_BANDS = 32
_NAMES_IN_BAND = 12
# The browser lays out only the blocks of code that are in sight.
_LINES_IN_BLOCK = 200
# Numbers stay plain: an element for each entry of the index tables would be most of the page.
_TOKEN_CLASSES = (
    (Token.Comment, "comment"),
    (Token.String, "string"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Name.Function, "definition"),
    (Token.Name.Class, "definition"),
)

_Span = tuple[str, str]
# A rule's kind, stratum (0 if written), text, citation, source lines, and the clauses or halves that it became.
_Row = tuple[str, int, str, str, list[int], list[str]]


@dataclass(frozen=True)
class _Band:
    """One row of the picture: a stratum, or a run of them in a deep shield."""

    first: int
    last: int
    heads: int
    names: str
    rules: int
    derived: int


class _Sources:
    """The rule file and then each included file, as one list of lines. The table's script numbers them from 1."""

    def __init__(self, manifest: Manifest) -> None:
        self.lines: list[str] = []
        self.starts: dict[str, int] = {}
        for file, text in (("", manifest.text), *manifest.includes.items()):
            self.starts[file] = len(self.lines)
            self.lines += LINE_BREAK.split(text)

    def numbers(self, statements: Iterable[Statement]) -> list[int]:
        return sorted({self.starts[each.file] + each.line for each in statements})

    def runs_on(self, first: Statement) -> bool:
        number = self.starts[first.file] + first.line
        return bool(first.formula) and not fits_on("".join(self.lines[number - 1 : number]), first)


def html_page(shield: Artefact, verdict: "Verdict") -> str:
    manifest = shield.unchecked_manifest
    view = view_of(manifest)
    bands = _bands(view.strata)
    style, script = render("report.css.j2"), render("report.js.j2")
    return render(
        "report.html.j2",
        policy=f"default-src 'none'; style-src {_pinned(style)}; script-src {_pinned(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'",
        style=style,
        script=script,
        view=view,
        facts=[("file", f"SHA-256 {hashlib.sha256(shield.data).hexdigest()}"), *summary(manifest)],
        guarantees=list(_guarantees(manifest)),
        passed=verdict.passed,
        failures=_printable_texts(verdict.failures),
        findings=[
            ("Proved, for all inputs", _printable_texts(verdict.proved)),
            ("Only tested", _printable_texts(verdict.tested)),
            ("Caveats", _printable_texts(verdict.caveats)),
        ],
        core_names=abridged(view.core, _NAMES_IN_BAND),
        has_strata=bool(view.strata or not view.circuit),
        bands=bands,
        most_rules=max([1, *(band.rules for band in bands)]),
        table=_table(view, manifest),
        includes=[
            (printable(each.file), each.sha256, "\n".join(_shown(LINE_BREAK.split(each.text))))
            for each in view.includes
        ],
        code_blocks=_highlighted(source_text(shield.source)) if shield.source and verdict.runs_its_source else [],
    )


def _pinned(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


def _printable_texts(texts: Sequence[str]) -> list[str]:
    return ["\n".join(map(printable, text.split("\n"))) for text in texts]


def _shown(lines: Iterable[str]) -> list[str]:
    return [printable(line.expandtabs(4)) for line in lines]


def _guarantees(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Those of docs/semantics.md, narrowed to these options."""
    settings = manifest.settings
    logits = settings.scores == "logits"
    threshold = "its threshold" if settings.thresholds else "0" if logits else "0.5"
    reading = f"A label is true when its score is above {threshold}."
    if manifest.labels.softmax:
        reading = (
            "Of a softmax head's classes, the one with the largest score is true, and at a tie the first. "
            f"Any other label is true when its score is above {threshold}."
        )
    yield "Valid", f"The output's labels obey every rule. {reading}"
    yield from repair_of(manifest).guarantees()
    if manifest.sequence:
        yield (
            "Along the steps",
            "The labels that rules link across steps are those of the most probable valid sequence.",
        )
    if settings.fixed:
        yield "Fixed labels", "They are never corrected, though a score close to the threshold moves away from it."
    if assumed := first_parts(manifest.assumed):
        yield (
            "Assumptions",
            f"The rules make {counted(len(assumed), 'assumption')} about the fixed labels, listed with them below. "
            "A row whose labels break one is refused, or comes back NaN where the shield cannot raise an error.",
        )
    if settings.detection_label:
        yield "Detection", "Each written rule applies only to rows where column 0 is true."
    if settings.detection_threshold is not None:
        yield (
            "Detection",
            f"Only rows whose column 0 exceeds {settings.detection_threshold} are corrected. "
            "The others pass through, and may break the rules.",
        )


def _bands(strata: Sequence[Sequence[HeadView]]) -> list[_Band]:
    each = math.ceil(len(strata) / _MAX_BANDS) or 1
    bands = []
    for start in range(0, len(strata), each):
        run = strata[start : start + each]
        heads = [head for stratum in run for head in stratum]
        rules = [rule for head in heads for rule in head.rules]
        names = abridged([head.label for head in heads], _NAMES_IN_BAND)
        derived = sum(rule.derived for rule in rules)
        bands.append(_Band(start + 1, start + len(run), len(heads), names, len(rules), derived))
    return bands


def _table(view: ShieldView, manifest: Manifest) -> dict[str, object]:
    sources = _Sources(manifest)
    long = filter(sources.runs_on, manifest.written + manifest.assumed)
    return {
        "rows": list(_table_rows(view, manifest, sources)),
        "source": _shown(sources.lines),
        "files": [(printable(file), start) for file, start in sources.starts.items()],
        "whole": {sources.numbers([first])[0]: format_named(first, manifest.labels) for first in long},
    }


def _table_rows(view: ShieldView, manifest: Manifest, sources: _Sources) -> Iterator[_Row]:
    for softmax in manifest.labels.softmax:
        text, statement = format_softmax(softmax, manifest.labels), softmax.statement
        yield "written", 0, text, format_place(statement), sources.numbers([statement]), []
    written, assumed = first_parts(manifest.statements), first_parts(manifest.assumed)
    for kind, views, firsts in (
        ("written", view.statements + view.linked, written + first_parts(manifest.linked)),
        ("assumed", view.assumed, assumed),
    ):
        for each, first in zip(views, firsts, strict=True):
            tag = f", tag {printable(each.tag)}" if each.tag and kind == "written" else ""
            yield kind, 0, each.rule, format_place(first) + tag, sources.numbers([first]), each.clauses
    for output in view.outputs:
        place = Statement(output.line, 1, (), file=output.file)
        text = f"output {format_name(output.name)} = {printable(output.formula)}"
        yield "written", 0, text, format_place(place), sources.numbers([place]), []
    for number, heads in enumerate(view.strata, 1):
        for rule in (rule for head in heads for rule in head.rules):
            citation = format_lines(rule.statements, written)
            lines = sources.numbers(written[each] for each in rule.statements)
            yield "derived" if rule.derived else "compiled", number, rule.rule, citation, lines, rule.split_into


def _tokens(source: str) -> Iterator[tuple[Any, str]]:
    """Nearly every line of a large file is a comment, numbers or a name, and the lexer would take minutes over them."""
    code, opening, names = source.partition("\nLABELS = [")
    lexer = PythonLexer(stripnl=False, ensurenl=False)
    for kind, run in groupby(code.splitlines(keepends=True), _whole_line_kind):
        lines = list(run)
        yield from lexer.get_tokens("".join(lines)) if kind is None else ((kind, line) for line in lines)
    yield from ((Token.Text, line) for line in (opening + names).splitlines(keepends=True))


def _whole_line_kind(line: str) -> Any:
    text = line.lstrip(" [")
    return Token.Comment if text.startswith("#") else Token.Text if text[:1].isdigit() else None


def _highlighted(source: str) -> list[list[_Span]]:
    """Blocks of whole lines, as pairs of a CSS class and plain text, which the template escapes."""
    blocks: list[list[_Span]] = [[]]
    lines = 0
    tokens = list(_tokens(source))
    class_of = {
        kind: next((name for parent, name in _TOKEN_CLASSES if kind[: len(parent)] == parent), "")
        for kind in {kind for kind, _ in tokens}
    }
    for kind, text in tokens:
        # White space joins the span before it, so that a run of comment lines is one element.
        blocks[-1].append((blocks[-1][-1][0] if blocks[-1] and text.isspace() else class_of[kind], text))
        lines += text.count("\n")
        if lines >= _LINES_IN_BLOCK and text.endswith("\n"):
            blocks.append([])
            lines = 0
    return [
        [(name, "".join(text for _, text in run)) for name, run in groupby(block, key=lambda span: span[0])]
        for block in blocks
        if block
    ]
