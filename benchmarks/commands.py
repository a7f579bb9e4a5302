"""Every command, and `atlasseg.contour`, on a small and a large input: time and peak memory.

The CTs are synthetic patients that no setting was chosen on. The first line prepares the library.
"""

import argparse
import csv
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from timing import fresh_cache, timed, timed_python

from atlasseg.anatomy.phantom import make_phantom
from atlasseg.ceph.clinical.synthetic import PIXEL_MM, write_synthetic
from atlasseg.formats.cases import write_nifti_case
from atlasseg.workflows.demo import write_dicom_phantom

CONTOUR = """
import sys, atlasseg
atlasseg.contour(atlasseg.read_case(sys.argv[1]).ct, atlasseg.Library.open(sys.argv[2]))
"""


@dataclass(frozen=True)
class Size:
    voxel_mm: tuple[float, float, float]
    atlases: int
    films: int


SIZES = {"small": Size((2.0, 2.0, 3.0), 3, 12), "large": Size((0.6, 0.6, 1.0), 4, 36)}


def make_inputs(folder: Path, size: Size) -> None:
    for seed in range(size.atlases):
        made = make_phantom(500 + seed, size.voxel_mm)
        write_nifti_case(folder / "library" / f"atlas_{seed}", made.ct, made.masks)
    write_dicom_phantom(make_phantom(600, size.voxel_mm), folder / "patient")
    write_synthetic(folder / "films", folder / "points", range(500, 500 + size.films))


def graded(blank: Path, filled: Path) -> Path:
    with blank.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"grader": "One", "grade": "A"} for row in csv.DictReader(file)]
    with filled.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return filled


def lines(inputs: Path, out: Path) -> Iterator[tuple[str, object]]:
    library, patient, films, points = (
        inputs / n for n in ("library", "patient", "films", "points")
    )
    on_library, scale = (patient, "--atlases", library), ("--pixel-mm", PIXEL_MM)
    yield "segment, first run", timed(out / "first", "segment", *on_library)
    yield "segment", timed(out / "auto", "segment", *on_library)
    yield "segment, fast", timed(out / "fast", "segment", *on_library, "--pipeline", "fast")
    yield "atlasseg.contour", timed_python(out, "-c", CONTOUR, patient, library)
    yield "check", timed(out / "check", "check", *on_library)
    yield "validate", timed(out / "validate", "validate", library)
    yield "audit", timed(out / "audit", "audit", library)
    yield "score", timed_python(out, "-m", "atlasseg", "score", out / "auto" / "patient", patient)
    for form in "nifti", "dicom", "seg", "slicer":
        yield f"convert --to {form}", timed(out / form, "convert", patient, "--to", form)
    study = out / "study"
    yield "grade prepare", timed(study, "grade", "prepare", patient, "--auto", out / "auto")
    sheet = graded(study / "graders" / "sheet.csv", out / "sheet.csv"), "--key", study / "key.json"
    yield "grade analyse", timed(out / "grades", "grade", "analyse", *sheet)
    model = out / "model.ceph"
    yield "ceph train", timed(model, "ceph", "train", films, points)
    yield "ceph locate", timed(out / "located", "ceph", "locate", films, "--model", model, *scale)
    yield "ceph measure", timed(out / "measured", "ceph", "measure", points, *scale)
    yield "ceph validate", timed(out / "folds", "ceph", "validate", films, points, *scale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--mirror", metavar="URL", help="a server with OpenKBP's patients 2 and 59")
    arguments = parser.parse_args()
    work = arguments.work
    fresh_cache(work)
    shutil.rmtree(work / "out", ignore_errors=True)
    for name, size in SIZES.items():
        if not (work / name / "points").exists():
            make_inputs(work / name, size)
        for command, run in lines(work / name, work / "out" / name):
            print(f"{name}: {command}: {run}", flush=True)
    print(f"demo: {timed(work / 'out' / 'demo', 'demo')}")
    print(f"ceph demo: {timed(work / 'out' / 'ceph', 'ceph', 'demo')}")
    if arguments.mirror:
        source = (
            "openkbp",
            "--mirror",
            arguments.mirror,
            "--patient",
            "pt_002",
            "--patient",
            "pt_059",
        )
        print(f"fetch: {timed(work / 'out' / 'fetched', 'fetch', *source)}")


if __name__ == "__main__":
    main()
