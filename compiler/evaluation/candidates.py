"""The ways to repair that are compared, and why one may not compile."""

import re
from dataclasses import dataclass, replace

from msgspec import structs

from ...runtime.stored.manifest import Manifest, Repair
from ..driver.fallback import compile_job
from ..repairs import repair_named
from ..repairs.job import Job
from ..repairs.refusals import check_satisfiable
from ..support.diagnostics import CompileError
from .subject import Subject

_REPAIRS = ("nearest", "ordered", "optimal")
_ORDER_WORDS = {"given": "as given", "as-written": "as written", "rev-given": "reversed", "list": "as listed"}
# Once one order has proved too large, so will most, and each would take as long to refuse.
_LATER_ORDERS_SHARE = 8
_LIMIT = re.compile(r"the limit of [\d,]+ \w+")


@dataclass(frozen=True)
class Choice:
    repair: Repair
    order: str | None = None

    @property
    def name(self) -> str:
        return f"ordered, {_ORDER_WORDS.get(self.order, self.order)}" if self.order else self.repair


_CHOICES = (
    Choice("nearest"),
    Choice("ordered", "given"),
    Choice("ordered", "as-written"),
    Choice("ordered", "rev-given"),
    Choice("optimal"),
)


@dataclass(frozen=True)
class Candidates:
    """`current` is what `compile` would use. Each choice has its shield, or a few words on why there is none."""

    current: Choice
    outcomes: dict[Choice, Manifest | str]

    @property
    def compiled(self) -> dict[Choice, Manifest]:
        return {choice: each for choice, each in self.outcomes.items() if isinstance(each, Manifest)}


def compile_candidates(subject: Subject) -> Candidates:
    """Raises the compiler's own error if nothing compiles."""
    job = subject.job
    check_satisfiable(job.rules)
    compiled = subject.compiled or (compile_job(job) if job.may_fall_back else None)
    settings = compiled.settings if compiled else job.settings
    current = Choice(settings.repair, settings.order if settings.repair == "ordered" else None)
    outcomes: dict[Choice, Manifest | str] = {current: compiled} if compiled else {}
    # Every repair that takes rules between steps decides them alike.
    errors, choices = [], () if job.rules.sequence else _CHOICES
    is_hurried = False
    for choice in dict.fromkeys([current, *choices]):
        if job.rules.labels.softmax and choice.repair != "nearest":
            outcomes[choice] = "takes no softmax heads"
        elif choice.repair == "optimal" and not job.rules.statements:
            outcomes[choice] = "there are no rules"
        elif choice not in outcomes:
            is_quick = is_hurried and choice.repair == "ordered"
            try:
                outcomes[choice] = _compile(job, choice, is_quick)
            except CompileError as error:
                errors.append(error.with_traceback(None))  # The traceback keeps all the passes' work alive.
                outcomes[choice] = _in_few_words(error, is_quick)
                is_hurried |= choice.repair == "ordered" and bool(_LIMIT.search(str(error)))
    listed = sorted(dict.fromkeys([*choices, current]), key=lambda choice: _REPAIRS.index(choice.repair))
    candidates = Candidates(current, {choice: outcomes[choice] for choice in listed})
    if not candidates.compiled:
        raise errors[0]
    return candidates


def _compile(job: Job, choice: Choice, is_quick: bool) -> Manifest:
    settings = structs.replace(job.settings, repair=choice.repair, order=choice.order or "given")
    budget = replace(job.budget, steps=job.budget.steps // _LATER_ORDERS_SHARE) if is_quick else job.budget
    order = job.order if settings.order == "list" else settings.order
    return repair_named(choice.repair).compile(replace(job, settings=settings, order=order, budget=budget))


def _in_few_words(error: CompileError, is_quick: bool) -> str:
    message = error.diagnostics[0].message
    if limit := _LIMIT.search(message):
        return "too large for a short try; --order gives it a full one" if is_quick else f"too large, past {limit[0]}"
    return re.split("[:;] ", message)[0]
