"""Judges a validation by its tolerances and its baseline."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from atlasseg.imaging.cases import joint_digest
from atlasseg.validation.acceptance.baseline import Baseline
from atlasseg.validation.acceptance.changes import changes
from atlasseg.validation.acceptance.retest import failings, retest_organs
from atlasseg.validation.acceptance.tolerances import METRICS, Limit, Tolerances
from atlasseg.validation.acceptance.verdict import (
    Check,
    OrganRetest,
    OrganVerdict,
    Retest,
    Status,
    Verdict,
)
from atlasseg.validation.records import Contents, Record
from atlasseg.validation.scores import CaseScores, Scored


@dataclass(frozen=True)
class Criteria:
    """What a validation is judged by. It has no bearing on any case's scores.

    If only some organs were `asked` for, no other is judged.
    """

    tolerances: Tolerances
    baseline: Baseline | None = None
    asked: Collection[str] = ()

    @property
    def digest(self) -> str:
        """Empty if there is nothing to judge by."""
        if self.tolerances == Tolerances() and not self.baseline:
            return ""
        return joint_digest(self.tolerances, self.baseline and self.baseline.digest)


def judge(
    record: Record,
    results: Sequence[CaseScores],
    criteria: Criteria,
    changed_constraints: tuple[str, ...],
) -> Verdict:
    """The verdict on the first recipe, as of now."""
    recipe, tolerances, baseline = record.recipes[0].name, criteria.tolerances, criteria.baseline
    results = [result for result in results if result.pipeline == recipe]
    retest, retests = None, {}
    if baseline:
        contents = record.contents([result.case for result in results])
        names = baseline.names_for(contents.scans)
        retests = retest_organs(baseline, record, results, names, tolerances)
        redrawn = [organ for organ, each in retests.items() if each.dice_across is not None]
        retest = _retest(baseline, contents, names, redrawn)
    scores = [each for result in results for each in result.organs]
    limited = {name for name, each in tolerances.organs.items() if each.limits}
    organs = {
        organ: judge_organ(
            [each for each in scores if each.organ == organ and not each.reference_flaw],
            tolerances.of(organ).limits,
            retests.get(organ),
        )
        if organ in criteria.asked or not criteria.asked
        else judge_organ([], [])
        for organ in sorted({each.organ for each in scores} | limited | retests.keys())
    }
    failed = {result.case: result.error for result in results if result.error}
    statuses = {each.status for each in organs.values()}
    return Verdict(
        date=datetime.now().astimezone().replace(microsecond=0),
        status=_status(has_failed=bool(failed) or "fail" in statuses, is_judged="pass" in statuses),
        recipe=recipe,
        organs=organs,
        failed_cases=failed,
        retest=retest,
        changed_constraints=changed_constraints,
    )


def judge_organ(
    scores: Sequence[Scored], limits: Sequence[Limit], retest: OrganRetest | None = None
) -> OrganVerdict:
    """A limit on an organ with no `scores` is not met."""
    checks = [_check(limit, scores) for limit in limits]
    reasons = [
        f"{each.what} is {each.value:.4g}, and must be {each.limit}"
        for each in checks
        if not each.passed and each.value is not None
    ]
    if checks and not scores:
        reasons.append("it has limits, but was not measured")
    reasons += failings(retest) if retest else ()
    return OrganVerdict(
        status=_status(has_failed=bool(reasons), is_judged=bool(checks or retest)),
        reasons=tuple(reasons),
        cases=len(scores),
        checks=tuple(checks),
        retest=retest,
    )


def _status(*, has_failed: bool, is_judged: bool) -> Status:
    return "fail" if has_failed else "pass" if is_judged else "not judged"


def _retest(
    baseline: Baseline, contents: Contents, names: Mapping[str, str], redrawn: list[str]
) -> Retest:
    return Retest(
        baseline=str(baseline.folder),
        baseline_digest=baseline.digest,
        date=baseline.verdict.date if baseline.verdict else None,
        status=baseline.verdict.status if baseline.verdict else None,
        cases=tuple(sorted(names)),
        changes=changes(baseline, contents, names, redrawn),
    )


def _check(limit: Limit, scores: Sequence[Scored]) -> Check:
    label, values = METRICS[limit.metric].label, [_value(each, limit.metric) for each in scores]
    value = _statistic(limit, values) if values else None
    what, rule = f"{limit.statistic} {label}", limit
    if limit.share is not None:
        what = f"share of cases with {label} {limit.bounds}"
        rule = Limit(limit.metric, "share", low=limit.share)
    return Check(
        metric=limit.metric,
        statistic=limit.statistic,
        what=what,
        limit=rule.bounds,
        value=value,
        passed=value is not None and rule.allows(value),
    )


def _value(scored: Scored, metric: str) -> float:
    """A miss is as bad as can be in every metric, though it has no surplus slice."""
    scores = scored.main
    if metric == "volume_ratio":
        return scores.volume_cc / scores.reference_volume_cc
    is_missed = scores.volume_cc == 0 and METRICS[metric].bound == "max"
    return math.inf if is_missed else float(getattr(scores, metric))


def _statistic(limit: Limit, values: Sequence[float]) -> float:
    match limit.statistic:
        case "mean":
            return float(np.mean(values))
        case "median":
            return float(np.median(values))
        case "share":
            return sum(map(limit.allows, values)) / len(values)
    if limit.high is None:
        return min(values)
    if limit.low is None:
        return max(values)
    middle = (limit.low + limit.high) / 2
    return max(values, key=lambda value: abs(value - middle))
