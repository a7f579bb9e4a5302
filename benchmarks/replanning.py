"""`replan` beside greedy, under known changes to five PDDCA patients: one thread, the same run.

Needs `pip install picsl-greedy`, unless greedy is left out with --alone.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import SimpleITK
from common import ONE_THREAD
from peers import as_floats
from second_scan import PATIENTS, Change, errors_mm, write_second_scan

from atlasseg.formats.cases import read_own_masks
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice

CHANGES = {
    "usual": Change(),
    "soft-bones": Change(spares_bones=False),
    "severe": Change(20, 10, weight_loss_mm=10, parotid_share=0.6, noise_hu=30),
}


def atlasseg(new: Path, earlier: Path, work: Path) -> tuple[float, Path, dict[str, Mask]]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    call = "-m", "atlasseg", "replan", new, "--prior", earlier, "--out", work, "--workers", "1"
    subprocess.run([sys.executable, *call], check=True, capture_output=True, env=ONE_THREAD)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    masks = {each.name: each.mask for each in read_own_masks(work / new.name)}
    return sum(after[:2]) - sum(before[:2]), work / new.name / "deformation.nii.gz", masks


def greedy(new: Path, earlier: Path, work: Path) -> tuple[float, Path, dict[str, Mask]]:
    """Only its two registrations are timed."""
    from picsl_greedy import Greedy3D

    fixed, moving = (as_floats(case / "ct.nii.gz", work, 1000) for case in (new, earlier))
    pair, field = f"-threads 1 -V 0 -i {fixed} {moving} -m NCC 2x2x2", work / "field.nii"
    start = time.process_time()
    Greedy3D().execute(f"{pair} -a -dof 6 -ia-image-centers -n 100x50x0 -o {work}/a.mat")
    Greedy3D().execute(f"{pair} -it {work}/a.mat -n 100x50x20 -o {work}/w.nii")
    seconds = time.process_time() - start
    Greedy3D().execute(f"-threads 1 -V 0 -rf {fixed} -r {work}/w.nii {work}/a.mat -rc {field}")
    vectors = SimpleITK.ReadImage(field, SimpleITK.sitkVectorFloat64)
    transform, grid = SimpleITK.DisplacementFieldTransform(vectors), SimpleITK.ReadImage(fixed)
    masks = {}
    for path in earlier.glob("structures/*.nii.gz"):
        warped = SimpleITK.Resample(
            SimpleITK.ReadImage(path, SimpleITK.sitkFloat32), grid, transform
        )
        masks[path.name.removesuffix(".nii.gz")] = Mask.from_sitk(warped >= 0.5).trimmed()
    return seconds, field, masks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pddca", type=Path)
    parser.add_argument("--change", choices=CHANGES, default="usual")
    parser.add_argument("--alone", action="store_true")
    arguments = parser.parse_args()
    tools = [atlasseg] if arguments.alone else [atlasseg, greedy]
    scores, seconds = defaultdict(list), defaultdict(list)
    for seed, patient in enumerate(PATIENTS):
        with tempfile.TemporaryDirectory() as work:
            new, earlier = Path(work, "new"), arguments.pddca / patient
            truth = write_second_scan(earlier, new, CHANGES[arguments.change], seed)
            for tool in tools:
                (own := Path(work, tool.__name__)).mkdir()
                used, field, masks = tool(new, earlier, own)
                seconds[tool].append(used)
                for organ, error_mm in errors_mm(field, truth).items():
                    kind = organ.removesuffix("_L").removesuffix("_R")
                    scores[kind, tool].append((error_mm, dice(masks[organ], truth.masks[organ])))
                print(f"{patient} {tool.__name__}: {used:.0f} s", file=sys.stderr)
    names = [f"{what}, {tool.__name__}" for what in ("Error mm", "Dice") for tool in tools]
    print("| Organ | Count |", " | ".join(names), "|\n" + "|---" * (2 + len(names)) + "|")
    for kind in sorted({kind for kind, _ in scores}):
        each = [np.transpose(scores[kind, tool]) for tool in tools]
        cells = [f"{errors.mean():.2f} ({errors.max():.2f})" for errors, _ in each]
        cells += [f"{dices.mean():.3f} ({dices.min():.3f})" for _, dices in each]
        print(f"| {kind} | {each[0].shape[1]} |", " | ".join(cells), "|")
    print("CPU s a pair:", *(f"{tool.__name__} {np.mean(seconds[tool]):.1f}" for tool in tools))


if __name__ == "__main__":
    main()
