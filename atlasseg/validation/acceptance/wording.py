"""A verdict in a few lines of text."""

from collections.abc import Iterator
from textwrap import shorten

from atlasseg.validation.acceptance.verdict import Retest, Verdict

_MAX_LETTERS = 300


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    """What changed, why each organ failed, and the verdict."""
    yield ""
    if verdict.retest:
        yield from _retest_lines(verdict, verdict.retest)
    yield from (f"Dose: {each}" for each in verdict.changed_constraints)
    for name, organ in verdict.organs.items():
        yield from (f"{name} fails: {reason}" for reason in organ.reasons)
    if verdict.status == "not judged":
        yield "Verdict: not judged, for want of a limit in --tolerances or a --baseline"
        return
    unjudged = [name for name, organ in verdict.organs.items() if organ.status == "not judged"]
    if unjudged:
        yield f"Not judged: {', '.join(unjudged)}"
    failed = ", ".join([*verdict.failed_organs, *(f"case {n}" for n in verdict.failed_cases)])
    yield f"Verdict on {verdict.recipe}: {f'FAIL ({failed})' if failed else 'PASS'}"


def _retest_lines(verdict: Verdict, retest: Retest) -> Iterator[str]:
    yield f"Compared with {retest.baseline}, over the cases that both have ({len(retest.cases)})"
    if retest.status == "fail":
        yield "  That baseline had itself failed, so to be no worse may not be good enough"
    for subject, change in retest.changes.items():
        details = f" ({shorten('; '.join(change.details), _MAX_LETTERS)})" if change.details else ""
        yield f"  {subject.capitalize()}: {change.state}{details}"
    retests = [organ.retest for organ in verdict.organs.values() if organ.retest]
    moved = sum(each.overlap < 1 for organ in retests for each in organ.moved)
    seen = sum(organ.cases - len(organ.unseen) for organ in retests)
    yield f"  Contours that moved: {moved} of {seen}"
    if unseen := sum(len(organ.unseen) for organ in retests):
        yield f"  Contours whose masks the baseline lacks, so that only Dice is compared: {unseen}"
