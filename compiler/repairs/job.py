"""One compilation, as the front end hands it to a repair."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import TypeVar

from msgspec import structs

from ...runtime.stored.integrity import seal_of
from ...runtime.stored.manifest import Manifest, Settings, digest
from ...runtime.stored.plan import Plan
from ...runtime.stored.rules import Strata
from ..frontend.ir import RuleSet
from ..support.diagnostics import Warn
from ..support.limits import Budget

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Observer:
    """How a caller follows a compilation. `after` gets each pass's name and result, and the job.

    `opening` gets each file that an `include` or `option` line names.
    """

    warn: Warn
    after: Callable[[str, object, "Job"], None] = lambda name, result, job: None
    progress: Callable[[Sequence[int]], Iterable[int]] = iter
    opening: Callable[[str], None] = lambda path: None


@dataclass(frozen=True)
class Job:
    """The rules are over the tensor's columns. `order` is the name of an order, or its first labels."""

    rules: RuleSet
    settings: Settings
    order: str | tuple[int, ...]
    budget: Budget
    observer: Observer
    # Whether nobody chose a repair.
    is_by_default: bool = False
    # Whether warnings are errors.
    is_strict: bool = False

    @property
    def first(self) -> tuple[int, ...]:
        """The labels that lead any order."""
        return ((0,) if self.settings.has_detection_column else ()) + self.settings.fixed

    @property
    def may_fall_back(self) -> bool:
        """To ordered repair, which takes no softmax heads."""
        return self.is_by_default and not self.rules.labels.softmax

    def after(self, name: str, result: _Result) -> _Result:
        self.observer.after(name, result, self)
        return result

    def manifest(self, plan: Plan, order: tuple[int, ...] = (), strata: Strata = ()) -> Manifest:
        manifest = Manifest(
            versions=_versions(),
            text=self.rules.source.text,
            sha256=digest(self.rules.source.text),
            labels=self.rules.labels,
            settings=self.settings,
            statements=self.rules.statements,
            order=order,
            strata=strata,
            plan=plan,
            includes={name: source.text for name, source in self.rules.source.included.items()},
            assumed=self.rules.assumed,
            outputs=self.rules.outputs,
            sequence=self.rules.sequence,
        )
        return structs.replace(manifest, seal=seal_of(manifest))


@cache
def _versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("shieldc", "torch")}
