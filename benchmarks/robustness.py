"""What a short scan or a bent neck costs: the panel, changed and unchanged, against half A."""

import argparse
from pathlib import Path

import numpy as np
from common import halves, linked, masks_in, organ_dice, organ_means, panel

from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.images.files import read_image
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import resample_mask, sample, within
from atlasseg.imaging.transforms import IDENTITY
from atlasseg.imaging.volumes import AIR_HU, Image, Mask
from atlasseg.workflows.segment import segment

SLAB_MM = 120.0
NECK_MM = 90.0
WORLD = Grid.from_spacing((1, 1, 1), 1)


def slab(ct: Image, masks: dict[str, Mask]) -> Grid:
    middle_mm = np.mean([masks[f"Parotid_{side}"].centre_mm() for side in "LR"], axis=0)
    count = round(SLAB_MM / ct.grid.spacing_mm[2])
    first = int(np.clip(round(ct.grid.to_index(middle_mm)[2] - count / 2), 0, None))
    last = min(first + count, ct.grid.shape[2])
    return ct.grid.cropped((*(slice(0, n) for n in ct.grid.shape[:2]), slice(first, last)))


def on_grid(masks: dict[str, Mask], grid: Grid) -> dict[str, Mask]:
    held = {organ: resample_mask(mask, grid) for organ, mask in masks.items()}
    return {organ: mask for organ, mask in held.items() if not mask.is_empty}


def bent(ct: Image, masks: dict[str, Mask], degrees: float) -> tuple[Image, dict[str, Mask]]:
    """The head stays, and the neck turns about the left-right axis evenly over its length."""
    stem = masks["Brainstem"].points_mm()
    _, pivot_y, top_z = stem[stem[:, 2] == stem[:, 2].min()].mean(axis=0)
    grid = ct.grid.cropped(
        (slice(0, ct.grid.shape[0]), slice(-20, ct.grid.shape[1] + 20), slice(0, ct.grid.shape[2]))
    )
    x, y, z = IDENTITY.indices_on(grid, WORLD)
    angle = np.radians(degrees) * np.clip((top_z - z) / NECK_MM, 0, 1)
    dy, dz = y - pivot_y, z - (top_z - NECK_MM / 2)
    turned = (
        np.cos(angle) * dy - np.sin(angle) * dz - dy,
        np.sin(angle) * dy + np.cos(angle) * dz - dz,
    )
    points_mm = np.stack([x, y + turned[0], z + turned[1]], axis=-1)

    def seen(image: Image, outside: float) -> np.ndarray:
        indices = np.moveaxis(image.grid.to_index(points_mm), -1, 0)
        return np.where(within(image.grid, indices), sample(image, indices), outside)

    organs = {organ: Mask(grid, seen(mask.softened(), 0) >= 0.5) for organ, mask in masks.items()}
    return Image(grid, np.rint(seen(ct, AIR_HU)).astype(np.int16)), organs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--atlases", type=int, default=46, help="how many of half A")
    parser.add_argument("--cases", type=int, default=20, help="how many of the panel")
    arguments = parser.parse_args()
    library, work = arguments.library, arguments.work
    names, slabs = panel(library)[: arguments.cases], {}
    for n, name in enumerate(names):
        ct, masks = read_image(library / name / "ct.nii.gz"), masks_in(library / name)
        slabs[name] = grid = slab(ct, masks)
        short = ct.cropped(ct.grid.window_round(grid.corners_mm))
        write_nifti_case(work / "cases" / f"plain-{name}", ct, masks)
        write_nifti_case(work / "cases" / f"short-{name}", short, on_grid(masks, grid))
        write_nifti_case(work / "cases" / f"bent-{name}", *bent(ct, masks, 20 * (-1) ** n))
    atlases = linked(work / "atlases", library, halves(library)[0][: arguments.atlases])
    segment([work / "cases"], atlases, work / "out")

    def scores(auto: str, truth: str, name: str) -> dict[str, float]:
        found = masks_in(work / "out" / f"{auto}-{name}")
        found = on_grid(found, slabs[name]) if truth == "short" else found
        return organ_dice(found, masks_in(work / "cases" / f"{truth}-{name}"))

    for auto, truth in ("plain", "short"), ("short", "short"), ("plain", "plain"), ("bent", "bent"):
        means = organ_means(scores(auto, truth, name) for name in names)
        print(f"{auto} scan, {truth} truth:", ", ".join(f"{o} {d:.3f}" for o, d in means.items()))


if __name__ == "__main__":
    main()
