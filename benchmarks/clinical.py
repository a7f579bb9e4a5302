"""Accuracy at clinical resolution: leave-one-out on a library, with each step's gain and the flags.

It prints the tables of docs/accuracy.md from the validations in WORK, and first runs those that
are missing. With --unit, it also times the learning and one case, in NiftyReg registrations.
"""

import argparse
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import ATLASES, TARGETS
from registration import measure
from timing import fresh_cache, timed

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.contouring.learning.estimate import SMALL_CC
from atlasseg.contouring.recipe import Recipe
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.metrics.statistics import signed_rank_p
from atlasseg.validation.scores import CaseScores, Scored
from atlasseg.validation.validate import validate

ORGANS = standard_dictionary()
NINE_KINDS = (
    "Brainstem",
    "Bone_Mandible",
    "Parotid_L/R",
    "Glnd_Submand_L/R",
    "OpticNrv_L/R",
    "OpticChiasm",
)


def steps() -> list[Recipe]:
    """The default without each of its steps in turn, the plainest first."""
    tables, recipes = read_recipe().model_dump(mode="json"), []
    for name, table, key, off in (
        ("mended", "fusion", "corrector", False),
        ("mirrored", "anatomy", "mend", False),
        ("regions", "registration", "mirror_below", 0),
        ("coarse", "refinement", "regions", []),
    ):
        tables[table][key] = off
        recipes.append(Recipe.model_validate(tables | {"name": name, "review": {}}))
    return recipes[::-1]


def scores_of(library: Path, out: Path, recipes: Sequence[Recipe]) -> dict[str, list[Scored]]:
    if not (out / "scores.csv").exists():
        validate(library, out, recipes)
    found = {}
    for recipe in recipes:
        files = sorted(out.glob(f"cases/{recipe.name}/*/scores.json"))
        cases = (CaseScores.model_validate_json(file.read_bytes()) for file in files)
        found[recipe.name] = [s for case in cases for s in case.organs if not s.reference_flaw]
    return found


def by_kind(scores: Sequence[Scored]) -> dict[str, list[Scored]]:
    kinds = defaultdict(list)
    for each in scores:
        kinds[ORGANS[each.organ].kind].append(each)
    return kinds


def dice_of(scores: Sequence[Scored]) -> np.ndarray:
    return np.array([each.main.dice for each in scores])


def mean_of_nine(scores: Sequence[Scored]) -> float:
    names = {each.organ for each in scores if ORGANS[each.organ].kind in NINE_KINDS}
    return float(np.mean([dice_of([s for s in scores if s.organ == n]).mean() for n in names]))


def report_organs(scores: Sequence[Scored]) -> None:
    print("organ, contours, Dice, median HD95, surface Dice, corrected, flagged")
    for kind, own in by_kind(scores).items():
        hd95_mm = np.median([each.main.hd95_mm for each in own])
        surface = np.mean([each.main.surface_dice for each in own])
        counts = sum(s.result.corrected for s in own), sum(s.result.status != "ok" for s in own)
        print(
            f"{kind}: {len(own)}, {dice_of(own).mean():.3f}, {hd95_mm:.1f}, {surface:.3f}", counts
        )
    print(f"mean of the nine: {mean_of_nine(scores):.3f}")


def report_gains(recipes: dict[str, list[Scored]]) -> None:
    """Each against the one before. A patient's two sides count as one, being alike."""
    before = None
    for name, scores in recipes.items():
        print(f"{name}: mean of the nine {mean_of_nine(scores):.3f}")
        for kind, own in by_kind(scores).items():
            line = f"  {kind}: {dice_of(own).mean():.3f}"
            if before:
                later, earlier = patient_means(own), patient_means(by_kind(before)[kind])
                line += f", better in {(later > earlier).sum()} of {len(later)}"
                line += f", p {signed_rank_p(later, earlier):.2g}"
            print(line)
        before = scores


def patient_means(scores: Sequence[Scored]) -> np.ndarray:
    cases = sorted({each.case for each in scores})
    return np.array([dice_of([s for s in scores if s.case == case]).mean() for case in cases])


def report_flags(scores: Sequence[Scored]) -> None:
    """The worst tenth by Dice, and by how far a Dice is under that of its own kind."""
    groups = defaultdict(list)
    for own in by_kind(scores).values():
        is_small = np.mean([each.whole.reference_volume_cc for each in own]) < SMALL_CC
        groups["small" if is_small else "large"] += own
    means = {kind: dice_of(own).mean() for kind, own in by_kind(scores).items()}
    for size, own in groups.items():
        dice, flagged = dice_of(own), np.array([each.result.status != "ok" for each in own])
        usual = np.array([means[ORGANS[each.organ].kind] for each in own])
        print(f"{size}: {flagged.sum()} of {len(own)} flagged ({flagged.mean():.1%})")
        for way, values in ("by Dice", dice), ("for their kind", dice - usual):
            worst = np.argsort(values)[: round(len(own) / 10)]
            print(f"  of the worst tenth {way}: {flagged[worst].sum()} of {len(worst)}")
        told = [(each.result.estimate, each.main.dice) for each in own if each.result.estimate]
        errors = np.mean([(abs(e.dice - true), abs(e.usual - true)) for e, true in told], axis=0)
        held = np.mean([e.low <= true <= e.high for e, true in told])
        print(
            f"  mean error {errors[0]:.3f}; of the usual Dice {errors[1]:.3f}; in range {held:.0%}"
        )


def report_times(library: Path, work: Path, openkbp: Path) -> None:
    """The first run learns. The second has the same case again, with the library's cache."""
    pairs = [(openkbp / name, openkbp / ATLASES[0]) for name in TARGETS[:2]]
    unit_s = np.mean([measure("niftyreg", *pair)["seconds"] for pair in pairs])
    case = min(path for path in library.iterdir() if path.is_dir())
    fresh_cache(work)
    for name in "first", "later":
        shutil.rmtree(work / name, ignore_errors=True)
        run = timed(work / name, "segment", case, "--atlases", library, "--workers", 2)
        print(f"{name} run: {run}, {run.cpu_s / unit_s:.2f} NiftyReg of {unit_s:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--unit", type=Path, help="the OpenKBP library, on which to time NiftyReg")
    arguments = parser.parse_args()
    library, work = arguments.library, arguments.work
    work.mkdir(exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(work.resolve() / "cache")
    if arguments.unit:
        report_times(library, work, arguments.unit)
    default = scores_of(library, work / "default", [read_recipe()])
    report_organs(default["default"])
    report_flags([s for s in default["default"] if ORGANS[s.organ].kind in NINE_KINDS])
    report_gains(scores_of(library, work / "steps", steps()) | default)
    papers = [read_recipe(name) for name in ("staple-2015", "steps-2015")]
    report_gains(scores_of(library, work / "2015", papers))


if __name__ == "__main__":
    main()
