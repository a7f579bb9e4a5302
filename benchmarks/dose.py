"""Mean dose and D2% against closed forms, by `atlasseg score --dose` and by `plastimatch dvh`.

    PYTHONPATH=tests python benchmarks/dose.py [FOLDER]

FOLDER has the CT and STRUCTURES of Nelms et al., Med. Phys. 42:4435, 2015, and their workbook.
The dose is theirs: 1 Gy/mm, and 16 Gy in the middle of a shape, or more if that is too wide.
"""

import csv
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openpyxl
import pydicom
from dose_making import linear, write_dose
from dose_shapes import Cone, Sphere, write_case
from typer.testing import CliRunner

from atlasseg.cli.app import app

GRIDS_MM = (1, 2, 3)
WAYS = np.eye(3)
TILTED = np.array([0.5, 0.5, np.sqrt(0.5)])
ORGANS = ("Brainstem", "Larynx", "Esophagus", "SpinalCord", "OpticChiasm")


def ours(case: Path, dose: Path) -> dict[str, np.ndarray]:
    """Each organ's mean and D2%."""
    call = ["score", str(case), str(case), "--dose", str(dose), "--json"]
    organs = json.loads(CliRunner().invoke(app, call, catch_exceptions=False).stdout)["organs"]
    figures = {name: each["dose"]["reference"] for name, each in organs.items()}
    return {name: np.array([each["mean_gy"], each["d2_gy"]]) for name, each in figures.items()}


def plastimatch(case: Path, dose: Path) -> dict[str, np.ndarray]:
    """The same from its histogram, in bins of 0.01 Gy, with the ROIs filled on the CT's voxels."""
    image, names, table = (dose.with_name(name) for name in ("ss.nrrd", "ss.txt", "dvh.csv"))
    calls = (
        ["convert", "--input", case, "--output-ss-img", image, "--output-ss-list", names],
        ["dvh", "--input-ss-img", image, "--input-ss-list", names, "--input-dose", dose,
         "--output-csv", table, "--num-bins", "10000", "--bin-width", "0.01"],
    )  # fmt: skip
    for call in calls:
        subprocess.run(["plastimatch", *call], check=True, capture_output=True)
    header, *rows = csv.reader(table.read_text().splitlines())
    gy, *curves = np.array(rows, dtype=float).T
    return {name: of_curve(gy, curve) for name, curve in zip(header[1:], curves, strict=True)}


def of_curve(gy: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    """The mean and D2% of a cumulative histogram that starts at no dose."""
    shares = volumes / max(volumes[0], 1e-9)
    return np.array([np.trapezoid(shares, gy), np.interp(0.02, shares[::-1], gy[::-1])])


def own_shapes(scratch: Path) -> Iterator[tuple[str, Path, Path, dict[str, np.ndarray]]]:
    """Slices and dose grids of one step, with the shapes at a random place between their points."""
    random = np.random.default_rng(0)
    for radius, step in ((radius, step) for radius in (6, 12, 24) for step in GRIDS_MM):
        centre = np.array([*random.uniform(-1, 1, 2), 0])
        shifted = centre + WAYS[2] * random.uniform(0, step)
        # Contours cannot tell where a flat end lies between two slices, so it lies half-way.
        shapes = [
            Sphere(shifted, radius),
            Cone(centre, radius, WAYS[2]),
            Cone(centre, radius, -WAYS[2]),
            Cone(shifted, radius, WAYS[1]),
            Cone(shifted, radius, TILTED),
        ]
        named = dict(zip(ORGANS, shapes, strict=True))
        case = write_case(scratch / f"{radius}-{step}", named, np.arange(-42, 42, step) + step / 2)
        middle_gy = max(16, 1.5 * radius + 2)
        for way in WAYS:
            box_mm = [[-40.3] * 3, [40] * 3]
            dose = write_dose(scratch / "dose.dcm", linear(middle_gy, way), box_mm, step)
            truth = {name: middle_gy + np.array(s.mean_and_d2(way)) for name, s in named.items()}
            yield f"Spheres and cones of {2 * radius} mm | {step} mm", case, dose, truth


def nelms_shapes(
    folder: Path, scratch: Path
) -> Iterator[tuple[str, Path, Path, dict[str, np.ndarray]]]:
    """Their spheres, cones and cylinders, against the curves in their workbook."""
    book = openpyxl.load_workbook(folder / "analytical_data.xlsx", data_only=True)
    slices = {path: pydicom.dcmread(path, force=True) for path in folder.glob("CT/*/*")}
    for step in GRIDS_MM:
        for shape in "Sphere", "Cone", "RtCone", "Cylinder", "RtCylinder":
            drawn = pydicom.dcmread(folder / f"STRUCTURES/{shape}_{step}0_0.dcm", force=True)
            drawn.StructureSetROISequence[-1].ROIName = ORGANS[0]
            (case := scratch / f"{shape}{step}").mkdir()
            drawn.save_as(case / "rs.dcm")
            for path in (path for path, ct in slices.items() if ct.SliceThickness == step):
                (case / path.name).write_bytes(path.read_bytes())
            header, *rows = (row for row in book[shape].values if row[0] is not None)
            columns = dict(zip(header, np.nan_to_num(np.array(rows, dtype=float)).T, strict=True))
            centre, like = np.array([0, -6, 6]), slices[path]
            for name, way in ("SI", WAYS[2]), ("AP", -WAYS[1]):
                gy_at, box_mm = linear(16 - centre @ way, way), [centre - 24, centre + 24]
                dose = write_dose(scratch / "dose.dcm", gy_at, box_mm, step, like=like)
                truth = of_curve(columns["Dose (cGy)"] / 100, columns[f"{name} {step} mm"])
                kind = "cylinders" if "Cylinder" in shape else "spheres and cones"
                yield f"Nelms' {kind} | {step} mm", case, dose, {ORGANS[0]: truth}


def measure(trials: Iterator[tuple[str, Path, Path, dict[str, np.ndarray]]]) -> None:
    """Print the worst error of each group of trials, in per cent."""
    errors = defaultdict(list)
    for group, case, dose, truth in trials:
        found = ours(case, dose), plastimatch(case, dose)
        errors[group] += [
            np.ravel([f[name] / true - 1 for f in found]) for name, true in truth.items()
        ]
    for group, rows in sorted(errors.items()):
        worst = " | ".join(f"{each:.2f}" for each in 100 * np.abs(rows).max(axis=0))
        print(f"| {group} | {len(rows)} | {worst} |", flush=True)


if __name__ == "__main__":
    print("| Shapes | Grid | Trials | Mean | D2% | plastimatch's mean | Its D2% |")
    with TemporaryDirectory() as name:
        measure(own_shapes(Path(name)))
        if sys.argv[1:]:
            measure(nelms_shapes(Path(sys.argv[1]), Path(name)))
