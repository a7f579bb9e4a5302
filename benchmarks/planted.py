"""How many planted errors `check` catches, and how many untouched contours it flags.

It takes the automatic contours from the output of `atlasseg validate` on OpenKBP, fits limits on
half A, and measures on half B. It measures `segment`'s own flags both ways round.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import halves

from atlasseg.anatomy.body import find_body, scanned_part
from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.formats.cases import read_mask_files
from atlasseg.formats.image_files import read_image, read_mask
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask
from atlasseg.quality.findings import distances_mm
from atlasseg.quality.limits import fitted_limits, limit_for
from atlasseg.quality.second_opinion import second_opinion
from atlasseg.quality.validation import CaseScores, Scored
from atlasseg.quality.verdicts import Contoured

ORGANS = standard_dictionary()
MAX_FLAGGED = 0.25


def planted(
    organ: str, masks: dict[str, Mask], grid: Grid, random: np.random.Generator
) -> Iterator[tuple[str, Mask]]:
    mask = resample_mask(masks[organ], grid)
    used, k = np.flatnonzero(mask.voxels.any(axis=(0, 1))), np.arange(grid.shape[2])
    angle = random.uniform(0, 2 * np.pi)
    direction = np.array([np.cos(angle), np.sin(angle), 0])
    yield "untouched", mask
    if (twin := organ.translate(str.maketrans("LR", "RL"))) in masks and ORGANS[organ].side:
        yield "sides swapped", masks[twin]
    moved = Mask(Grid(grid.shape, translation(10 * direction) @ grid.affine), mask.voxels)
    yield "shifted by 10 mm", resample_mask(moved, grid)
    if organ.startswith(("Parotid", "Brainstem")):
        yield "upper third missing", Mask(grid, mask.voxels & (k < used[round(2 * len(used) / 3)]))
    if len(used) > 6:
        first = random.choice(used[2:-4])
        yield "three skipped slices", Mask(grid, mask.voxels & ((k < first) | (k >= first + 3)))
    yield "island 30 mm away", Mask(grid, mask.voxels | island(mask, direction))
    if others := sorted(masks.keys() - {organ, twin}):
        yield "another organ's name", masks[random.choice(others)]


def island(mask: Mask, direction: np.ndarray) -> np.ndarray:
    """The 1 cm³ of voxels nearest to the first point along a ray that is 30 mm from the mask."""
    ray_mm = mask.centre_mm() + np.outer(np.arange(200), direction)
    centre_mm = ray_mm[np.argmax(distances_mm(ray_mm, mask) >= 30)]
    points_mm = mask.grid.to_world(np.moveaxis(np.indices(mask.grid.shape), 0, -1))
    away_mm = np.linalg.norm(points_mm - centre_mm, axis=-1)
    return away_mm <= np.sort(away_mm, axis=None)[round(1 / mask.grid.voxel_cc) - 1]


def flagged(scores: list[Scored], least_agreement: float) -> np.ndarray:
    """The statuses that `segment` gives with this limit, and its other rules as they are."""
    others = [any("disagree" not in reason for reason in s.result.reasons) for s in scores]
    return np.array(others) | [(s.result.low_agreement or 0) < least_agreement for s in scores]


def held_out(tuning: list[Scored], confirming: list[Scored]) -> tuple[np.ndarray, np.ndarray]:
    """Which are flagged under the limit that the others set, and which are the worst tenth."""
    limits = np.arange(0.3, 0.8, 0.005)
    limit = max(each for each in limits if flagged(tuning, each).mean() <= MAX_FLAGGED)
    print(f"segment: the limit on low agreement is {limit:.3f}")
    dice = np.array([each.main.dice for each in confirming])
    return flagged(confirming, limit), dice <= np.quantile(dice, 0.1)


def report_flags(first: list[Scored], second: list[Scored]) -> None:
    ways = {"set on A, on B": held_out(first, second), "set on B, on A": held_out(second, first)}
    ways["both together"] = np.hstack(list(ways.values()))
    for way, (flags, worst) in ways.items():
        caught = f"{flags[worst].sum()} of the worst {worst.sum()}"
        print(f"segment, {way}: flags {caught}, and {flags.mean():.1%} of {len(flags)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("validation", type=Path)
    arguments = parser.parse_args()
    folder = arguments.validation / "cases" / "default"
    first, second = (
        [CaseScores.model_validate_json((folder / n / "scores.json").read_bytes()) for n in half]
        for half in halves(arguments.library)
    )
    fair = [
        [s for case in half for s in case.organs if not s.reference_flaw]
        for half in (first, second)
    ]
    report_flags(*fair)
    limits = fitted_limits(fair[0]).pipelines["default"]
    random, flags = np.random.default_rng(0), defaultdict(list)
    for case in second:
        ct = read_image(arguments.library / case.case / "ct.nii.gz")
        masks = {s.name: s.mask for s in read_mask_files(arguments.library / case.case, bool)}
        paths, body = (
            {s.organ: folder / case.case / f"{s.organ}.nii.gz" for s in case.organs},
            find_body(scanned_part(ct)),
        )
        ours = [
            Contoured(
                ORGANS[s.organ],
                s.result,
                read_mask(paths[s.organ]) if paths[s.organ].exists() else None,
            )
            for s in case.organs
        ]
        for each in ours:
            name = each.organ.name
            for kind, drawn in planted(name, masks, ct.grid, random):
                opinion = second_opinion(
                    drawn.trimmed(), each, ours, limit_for(each.organ, limits), body
                )
                flags[kind].append(opinion.result.status != "ok")
    flags["all planted"] = [flag for kind in flags if kind != "untouched" for flag in flags[kind]]
    for kind, found in flags.items():
        print(f"check, {kind}: flags {np.mean(found):.1%} of {len(found)}")
    print(*limits.items(), sep="\n")


if __name__ == "__main__":
    main()
