"""Says what differs between a validation and its baseline, other than the scores."""

from collections.abc import Iterator, Mapping

from atlasseg.validation.acceptance.baseline import Baseline
from atlasseg.validation.acceptance.verdict import Change
from atlasseg.validation.records import CaseDigests, Contents

_SILENT = "the baseline does not say"


def changes(
    baseline: Baseline, now: Contents, names: Mapping[str, str], redrawn: list[str]
) -> dict[str, Change]:
    """By subject. `names` has what the baseline calls each case that the two share.

    `redrawn` are the organs whose references have changed.
    """
    return {
        "software": _software(baseline, now),
        "recipe": _recipe(baseline, now),
        "library": _library(baseline, now, redrawn),
        "site": _site(baseline.contents, now),
        "cases": _cases(baseline, now, names),
    }


def _change(details: Iterator[str] | list[str]) -> Change:
    found = tuple(details)
    return Change(state="changed" if found else "unchanged", details=found)


def _unknown(*details: str) -> Change:
    return Change(state="unknown", details=details or (_SILENT,))


def _software(baseline: Baseline, now: Contents) -> Change:
    if baseline.contents:
        before, after = (_versions(each.software) for each in (baseline.contents, now))
        return _change(_differences(before, after))
    if baseline.version:
        build = now.software.partition(",")[0]
        return _change([f"an earlier build of {baseline.version} is now {build}"])
    return _unknown()


def _versions(software: str) -> dict[str, object]:
    return {name: v for name, _, v in (each.partition(" ") for each in software.split(", "))}


def _recipe(baseline: Baseline, now: Contents) -> Change:
    if baseline.recipe:
        return _change(_differences(_flat(baseline.recipe), _flat(now.recipes[0])))
    if baseline.pipeline != (name := now.recipes[0]["name"]):
        return _change([f"{baseline.pipeline} is now {name}"])
    return _unknown("the baseline gives only its name")


def _flat(value: object, key: str = "") -> dict[str, object]:
    """Each setting under its dotted key."""
    if isinstance(value, list | tuple) and value:
        value = dict(enumerate(value, start=1))
    if not isinstance(value, dict):
        return {key.lstrip("."): value}
    return {k: v for name, part in value.items() for k, v in _flat(part, f"{key}.{name}").items()}


def _differences(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[str]:
    for key in before:
        if key in after and before[key] != after[key]:
            yield f"{key}: {before[key]} is now {after[key]}"
    yield from _listed("new", [key for key in after if key not in before])
    yield from _listed("gone", [key for key in before if key not in after])


def _listed(what: str, names: list[str]) -> Iterator[str]:
    if names:
        yield f"{what}: {', '.join(names)}"


def _library(baseline: Baseline, now: Contents, redrawn: list[str]) -> Change:
    """A library's digest also follows the software that read it. Those of its atlases do not."""
    earlier = baseline.contents
    if earlier and earlier.atlases:
        return _change(_case_differences(earlier.atlases, now.atlases, "atlases"))
    if baseline.library_digest == now.library_digest:
        return _change([])
    if redrawn and not now.cohort:
        return _change(_listed("its contours differ in at least", redrawn))
    if earlier and earlier.software == now.software:
        return _change(["its digest differs, and the baseline does not say in which atlases"])
    if baseline.library_digest:
        return _unknown(
            f"its digest was {baseline.library_digest[:16]}, but other software made that, so it "
            "would differ for the same atlases too"
        )
    return _unknown()


def _case_differences(
    before: Mapping[str, CaseDigests], after: Mapping[str, CaseDigests], noun: str
) -> Iterator[str]:
    yield from _listed(f"new {noun}", sorted(after.keys() - before.keys()))
    yield from _listed(f"{noun} gone", sorted(before.keys() - after.keys()))
    shared = sorted(before.keys() & after.keys())
    yield from _listed("another scan in", [n for n in shared if before[n].scan != after[n].scan])
    by_what: dict[str, list[str]] = {}
    for name in shared:
        old, new = before[name].organs, after[name].organs
        for organ in old.keys() | new.keys():
            if old.get(organ) != new.get(organ):
                how = "new" if organ not in old else "changed" if organ in new else "gone"
                by_what.setdefault(f"{organ} {how} in", []).append(name)
    for what, names in sorted(by_what.items()):
        yield from _listed(what, names)


def _site(earlier: Contents | None, now: Contents) -> Change:
    if not (earlier and earlier.site_digest):
        return _unknown()
    is_same = earlier.site_digest == now.site_digest
    return _change([] if is_same else ["the site's names, organs, labels or holes differ"])


def _cases(baseline: Baseline, now: Contents, names: Mapping[str, str]) -> Change:
    earlier, details = baseline.contents, []
    cohort = earlier.cohort if earlier else {}
    if bool(cohort) != bool(now.cohort):
        tests = ["leave-one-out", "a test cohort"]
        details.append(f"{tests[bool(cohort)]} is now {tests[bool(now.cohort)]}")
    theirs = earlier.cases if earlier else sorted({case for case, _ in baseline.dice})
    ours = [case for case in now.cases if case not in names]
    details += _listed("not compared, of this run", ours)
    details += _listed("not compared, of the baseline", sorted({*theirs} - {*names.values()}))
    details += _listed("renamed", [f"{old} to {new}" for new, old in names.items() if old != new])
    shared = [case for case, old in names.items() if case in now.cohort and old in cohort]
    before, after = {n: cohort[names[n]] for n in shared}, {n: now.cohort[n] for n in shared}
    return _change([*details, *_case_differences(before, after, "cases")])
