"""Whole commands: CPU time of every process, their memory together, and Dice.

CPU time is also given in NiftyReg registrations, timed in the same run on the timing pairs.
"""

import argparse
import re
import shutil
from pathlib import Path

import numpy as np
from common import ATLASES, ORGANS, TARGETS, linked, masks_in, organ_dice, organ_means
from registration import measure
from timing import Run, fresh_cache, timed

from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.images.files import read_image
from atlasseg.formats.text.recipes import built_in_recipes
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import rescale
from atlasseg.imaging.volumes import Image
from atlasseg.workflows.score import compare


def segment(cases: Path, atlases: Path, out: Path, *options: object) -> Run:
    shutil.rmtree(out, ignore_errors=True)
    return timed(out, "segment", cases, "--atlases", atlases, *options)


def in_units(run: Run, unit_s: float) -> str:
    return f"{run}, {run.cpu_s / unit_s:.2f} NiftyReg"


def benchmark(library: Path, work: Path, unit_s: float) -> None:
    cases, atlases = linked(work / "six", library, TARGETS), linked(work / "ten", library, ATLASES)
    one, two = (segment(cases, atlases, work / f"out-{n}", "--workers", n) for n in (1, 2))
    means = organ_means(organ_dice(masks_in(two.out / n), masks_in(library / n)) for n in TARGETS)
    print(f"benchmark: {in_units(two, unit_s)}; Dice {means}")
    report_scaling(one, two)


def report_scaling(one: Run, two: Run) -> None:
    first, second = ([p.read_bytes() for p in sorted(r.out.rglob("*.nii.gz"))] for r in (one, two))
    print(
        f"  two workers: {one.wall_s / two.wall_s:.2f} times faster; same masks: {first == second}"
    )


def clinical(library: Path, work: Path, unit_s: float, scan: Path) -> None:
    first = segment(scan, library, work / "first", "--workers", 2)
    print(f"first on {scan.name}, which prepares the library: {in_units(first, unit_s)}")
    for recipe in "default", "fast":
        run = segment(scan, library, work / recipe, "--pipeline", recipe, "--workers", 2)
        dice = [
            scores.dice for scores in compare(run.out / scan.name, scan, ORGANS).organs.values()
        ]
        print(f"{recipe} on {scan.name}: {in_units(run, unit_s)}")
        print(f"  Dice {np.round(dice, 3)}, mean {np.mean(dice):.3f}")
        if recipe == "default":
            report_scaling(segment(scan, library, work / "alone", "--workers", 1), run)


def make_large_atlases(library: Path, work: Path) -> None:
    """100 atlases of 512 × 512 × 200. The library has 91, so nine stand twice, 1 HU apart."""
    names = sorted(path.name for path in library.glob("pt_*"))
    for n in range(100):
        if not (folder := work / "large" / f"{n:03d}").exists():
            case = library / names[n % len(names)]
            ct = read_image(case / "ct.nii.gz")
            voxel_mm = np.array([0.98, 0.98, np.ptp(ct.grid.corners_mm[:, 2]) / 199])
            origin_mm = ct.grid.corners_mm.mean(axis=0) - voxel_mm * [255.5, 255.5, 99.5]
            grid = Grid.from_spacing((512, 512, 200), voxel_mm, origin_mm)
            hu = rescale(ct, grid).voxels.astype(np.int16) + np.int16(n // len(names))
            write_nifti_case(folder, Image(grid, hu), masks_in(case))


def on_large_atlases(work: Path, unit_s: float) -> None:
    for name in "first", "later":
        run = segment(work / "large" / "020", work / "large", work / "large-out", "--workers", 2)
        print(f"100 large atlases, {name}: {in_units(run, unit_s)}", flush=True)


def ten_times(work: Path, unit_s: float) -> None:
    """Ten links to each large atlas, each prepared by itself.

    Links are one patient, from whom nothing could be learned, so neither library learns.
    """
    for n in range(1000):
        link = work / "ten-times" / f"{n:04d}"
        link.parent.mkdir(exist_ok=True)
        if not link.exists():
            link.symlink_to((work / "large" / f"{n % 100:03d}").resolve())
    default = built_in_recipes()["default"].read_text(encoding="utf-8")
    recipe = work / "unlearned.toml"
    recipe.write_text(re.sub(r"(corrector|estimate) = true", "", default), encoding="utf-8")
    for atlases in "large", "ten-times":
        for name in "first", "later":
            how = work / atlases, work / "large-out", "--pipeline", recipe, "--workers", 2
            run = segment(work / "large" / "020", *how)
            print(f"{atlases} without learning, {name}: {in_units(run, unit_s)}", flush=True)


def leave_one_out(library: Path, work: Path, unit_s: float) -> None:
    shutil.rmtree(work / "validation", ignore_errors=True)
    run = timed(work / "validation", "validate", library, "--workers", 2)
    print(f"leave-one-out: {in_units(run, unit_s)}")


def many_cases(library: Path, work: Path) -> None:
    names = sorted({path.name for path in library.glob("pt_*")} - {*ATLASES})
    atlases = linked(work / "three", library, ATLASES[:3])
    for count in 10, 100:
        for n in range(count):
            folder = work / f"cases-{count}" / f"{n:03d}"
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(library / names[n % 10] / "ct.nii.gz", folder)
        print(f"{count} cases: {segment(folder.parent, atlases, work / 'many', '--workers', 2)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--scan", type=Path, help="a contoured DICOM case of clinical size")
    parser.add_argument("--pairs", type=int, default=6, help="how many NiftyReg runs to time")
    parser.add_argument("--validate", action="store_true", help="also a whole leave-one-out")
    parser.add_argument("--scale", action="store_true", help="also large atlases and many cases")
    arguments = parser.parse_args()
    library, work = arguments.library, arguments.work
    fresh_cache(work)
    pairs = [(library / name, library / ATLASES[0]) for name in TARGETS[: arguments.pairs]]
    unit_s = np.mean([measure("niftyreg", *pair)["seconds"] for pair in pairs] or [np.nan])
    print(f"NiftyReg: {unit_s:.1f} CPU s a pair")
    benchmark(library, work, unit_s)
    if arguments.scan:
        clinical(library, work, unit_s, arguments.scan)
    if arguments.validate:
        leave_one_out(library, work, unit_s)
    if arguments.scale:
        many_cases(library, work)
        make_large_atlases(library, work)
        ten_times(work, unit_s)
        on_large_atlases(work, unit_s)


if __name__ == "__main__":
    main()
