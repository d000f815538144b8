"""The guarantee of consistent scores, in words: they agree with every two-literal clause."""

from ...runtime.stored.manifest import Settings


def agreement(settings: Settings, scope: str = "", caveat: str = "") -> tuple[str, str]:
    """`scope` narrows the clauses, and `caveat` follows the promise."""
    clauses = "rule that --detection-forced adds" if settings.detection_forced else "two-literal clause"
    total = int(settings.scores != "logits")
    promise = (
        f"For `a :- b`, a scores at least as high as b. In general, the two literals of every {clauses}{scope} sum to "
        f"at least {total}, within one rounding step.{caveat}"
    )
    if settings.thresholds:
        promise = "Does not apply at thresholds other than 0.5: scores are mapped before they are compared."
    elif settings.detection_label and not settings.detection_forced:
        promise = "Does not apply: it covers only the rules that --detection-forced adds."
    return "Consistent scores", promise
