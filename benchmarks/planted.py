"""How many planted errors `check` catches, and how many untouched contours it flags.

It takes the automatic contours from the output of `atlasseg validate` on OpenKBP, fits limits on
half A, and measures on half B.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from common import halves

from atlasseg.anatomy.body import find_body, scanned_part
from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.contouring.verdicts.findings import distances_mm
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.contouring.verdicts.limits import fit, limit_for
from atlasseg.contouring.verdicts.second_opinion import second_opinion
from atlasseg.formats.cases import read_own_masks
from atlasseg.formats.images.files import read_image, read_mask
from atlasseg.imaging.grid import Grid, translation
from atlasseg.imaging.resample import resample_mask
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.differences import Differences, differences
from atlasseg.validation.scores import CaseScores

ORGANS = standard_dictionary()
SHIFT_MM, OVERRUNS_MM = 10, (15, 20)


def planted(
    organ: str, masks: dict[str, Mask], grid: Grid, random: np.random.Generator
) -> Iterator[tuple[str, Mask]]:
    mask = resample_mask(masks[organ], grid)
    used, k = np.flatnonzero(mask.voxels.any(axis=(0, 1))), np.arange(grid.shape[2])
    angle = random.uniform(0, 2 * np.pi)
    across, up = np.array([np.cos(angle), np.sin(angle), 0]), np.array([0, 0, 1])
    yield "untouched", mask
    if (twin := organ.translate(str.maketrans("LR", "RL"))) in masks and ORGANS[organ].side:
        yield "sides swapped", masks[twin]
    directions = {
        "within the slices": across,
        "up": up,
        "down": -up,
        "obliquely up": across + up,
        "obliquely down": across - up,
        "any way": random.standard_normal(3),
    }
    for way, direction in directions.items():
        shift = translation(SHIFT_MM * direction / np.linalg.norm(direction))
        moved = Mask(Grid(grid.shape, shift @ grid.affine), mask.voxels)
        yield f"shifted {SHIFT_MM} mm {way}", resample_mask(moved, grid)
    # Each end's last slice is copied on. A tube may rightly go down as far as it likes.
    ends = {"top": (used[-1], 1)} | ({} if ORGANS[organ].tube else {"bottom": (used[0], -1)})
    for (end, (last, step)), length_mm in product(ends.items(), OVERRUNS_MM):
        extra = round(length_mm / grid.spacing_mm[2])
        if 0 <= last + step * extra < len(k):
            voxels = mask.voxels.copy()
            voxels[..., last + step * np.arange(1, extra + 1)] = mask.voxels[..., last, None]
            yield f"{end} runs on {length_mm} mm", Mask(grid, voxels)
    if organ.startswith(("Parotid", "Brainstem")):
        yield "upper third missing", Mask(grid, mask.voxels & (k < used[round(2 * len(used) / 3)]))
    if len(used) > 6:
        first = random.choice(used[2:-4])
        yield "three skipped slices", Mask(grid, mask.voxels & ((k < first) | (k >= first + 3)))
    yield "island 30 mm away", Mask(grid, mask.voxels | island(mask, across))
    if others := sorted(masks.keys() - {organ, twin}):
        yield "another organ's name", masks[random.choice(others)]


def island(mask: Mask, direction: np.ndarray) -> np.ndarray:
    """The 1 cm³ of voxels nearest to the first point along a ray that is 30 mm from the mask."""
    ray_mm = mask.centre_mm() + np.outer(np.arange(200), direction)
    centre_mm = ray_mm[np.argmax(distances_mm(ray_mm, mask) >= 30)]
    points_mm = mask.grid.to_world(np.moveaxis(np.indices(mask.grid.shape), 0, -1))
    away_mm = np.linalg.norm(points_mm - centre_mm, axis=-1)
    return away_mm <= np.sort(away_mm, axis=None)[round(1 / mask.grid.voxel_cc) - 1]


def contours_of(
    case: CaseScores, library: Path, folder: Path
) -> tuple[dict[str, Mask], list[Contoured]]:
    """The clinician's, and ours."""
    drawn = {s.name: s.mask for s in read_own_masks(library / case.case, bool)}
    paths = [folder / case.case / f"{each.organ}.nii.gz" for each in case.organs]
    return drawn, [
        Contoured(ORGANS[each.organ], each.result, read_mask(path) if path.exists() else None)
        for each, path in zip(case.organs, paths, strict=True)
    ]


def limits_from(cases: list[CaseScores], library: Path, folder: Path) -> dict[str, Differences]:
    """From the masks, so that a change in what is measured needs no new validation."""
    found = defaultdict(list)
    for case in cases:
        drawn, ours = contours_of(case, library, folder)
        for scored, each in zip(case.organs, ours, strict=True):
            if each.mask and not scored.reference_flaw:
                measured = differences(drawn[scored.organ], each.mask, tube=each.organ.tube)
                found[scored.organ].append(measured)
    return {organ: fit(each) for organ, each in found.items()}


def checked(
    cases: list[CaseScores], library: Path, folder: Path, limits: dict[str, Differences]
) -> Iterator[tuple[str, str, bool]]:
    """For each planted contour: its kind, its organ, and whether `check` flags it."""
    random = np.random.default_rng(0)
    for case in cases:
        ct = read_image(library / case.case / "ct.nii.gz")
        (masks, ours), body = contours_of(case, library, folder), find_body(scanned_part(ct))
        for each in ours:
            limit = limit_for(each.organ, limits)
            for kind, drawn in planted(each.organ.name, masks, ct.grid, random):
                opinion = second_opinion(drawn.trimmed(), each, ours, limit, body)
                yield kind, each.organ.name, opinion.result.status != "ok"


def report_check(found: list[tuple[str, str, bool]]) -> None:
    """Tubes stand apart: shifted along itself, a tube changes only at its ends and bends."""
    groups = {
        "all": [organ.name for organ in ORGANS],
        "not tubes": [organ.name for organ in ORGANS if not organ.tube],
        "tubes": [organ.name for organ in ORGANS if organ.tube],
    } | {organ: [organ] for organ in sorted({organ for _, organ, _ in found})}
    for kind in dict.fromkeys(kind for kind, _, _ in found):
        print(f"check, {kind}:")
        for group, organs in groups.items():
            if flags := [flag for k, organ, flag in found if k == kind and organ in organs]:
                print(f"  {group}: flags {sum(flags)} of {len(flags)} ({np.mean(flags):.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("validation", type=Path)
    arguments = parser.parse_args()
    library, folder = arguments.library, arguments.validation / "cases" / "default"
    first, second = (
        [CaseScores.model_validate_json((folder / n / "scores.json").read_bytes()) for n in half]
        for half in halves(library)
    )
    limits = limits_from(first, library, folder)
    report_check(list(checked(second, library, folder, limits)))
    print(*limits.items(), sep="\n")


if __name__ == "__main__":
    main()
