"""Checks what `audit --validation` says against what really happens, on OpenKBP.

ranking LIB WORK     spoils one parotid among 15 patients, then validates without the atlases
                     that rank worst and best
forecast VALIDATION  foretells each point of a validation's curve from the smaller sizes
"""

import argparse
import shutil
from collections.abc import Collection
from pathlib import Path

import numpy as np
from common import ORGANS, halves, linked

from atlasseg.formats.images.files import read_mask
from atlasseg.formats.images.nifti import write_nifti
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.imaging.volumes import Mask
from atlasseg.validation.validate import validate
from atlasseg.workflows.audit import audit
from atlasseg.workflows.options import Options
from atlasseg.workflows.tending.forecast import curves_of, gain_between, slope_of
from atlasseg.workflows.tending.targets import Target

ORGAN, PATIENTS, REMOVED, SHIFT_VOXELS = "Parotid_L", 15, 3, 2
OPTIONS = Options(organs=("Parotid_L", "Parotid_R"))


def validated(library: Path, out: Path) -> dict[str, float]:
    """By case, the mean Dice of its parotids."""
    results = validate(library, out, [read_recipe("fast")], options=OPTIONS)
    return {each.case: float(np.mean([o.main.dice for o in each.organs])) for each in results}


def ranking(source: Path, work: Path) -> None:
    whole = (n for n in halves(source)[1] if all(mask_path(source / n, o).exists() for o in ORGANS))
    names = list(whole)[:PATIENTS]
    library = linked(work / "all" / "library", source, names[1:])
    shutil.copytree(source / names[0], library / names[0], dirs_exist_ok=True)
    mask = read_mask(mask_path(source / names[0], ORGAN))
    shifted = Mask(mask.grid, np.roll(mask.voxels, SHIFT_VOXELS, axis=1))
    write_nifti(shifted, mask_path(library / names[0], ORGAN))
    print(f"{names[0]}'s {ORGAN} is moved by {SHIFT_VOXELS * mask.grid.spacing_mm[1]:.1f} mm")
    before = validated(library, work / "all" / "validation")
    found = audit(library, work / "all" / "audit", validation=work / "all" / "validation")
    assert found.tending
    by_organ = found.tending.rankings["fast"]
    print(f"Left out by the rules: {[each.atlas for each in found.findings if each.left_out]}")
    print("Last:", by_organ[ORGAN][-1], "Next:", by_organ[ORGAN][-2], sep="\n")
    overall = by_organ["All organs"]
    ends = {"worst": overall[-REMOVED:], "best": overall[:REMOVED]}
    for end, standings in ends.items():
        gone = {each.atlas for each in standings}
        fewer = linked(work / end / "library", library, set(names) - gone)
        change = changes(before, validated(fewer, work / end / "validation"), names[:1])
        error, foretold = change.std(ddof=1) / len(change) ** 0.5, -sum(s.gain for s in standings)
        print(f"Without the {end}: {change.mean():+.4f} ± {error:.4f}, foretold {foretold:+.4f}")


def mask_path(case: Path, organ: str) -> Path:
    return case / "structures" / f"{organ}.nii.gz"


def changes(before: dict[str, float], after: dict[str, float], bar: Collection[str]) -> np.ndarray:
    return np.array([after[case] - before[case] for case in after if case not in bar])


def forecast(validation: Path) -> None:
    paths = validation.glob("cases/*/*/scores.json")
    targets = [Target.model_validate_json(path.read_bytes()) for path in paths]
    found: dict[tuple[int, int], list[tuple[float, float]]] = {}
    for organ in sorted({organ for each in targets for organ in each.library_sizes}):
        curves = curves_of(targets, organ)
        for fewer, more in (10, 20), (10, 40), (20, 40):
            cases = {case: dice for case, dice in curves.items() if more in dice}
            known = [
                (c, {n: d for n, d in dice.items() if n <= fewer}) for c, dice in cases.items()
            ]
            if slope := slope_of(known):
                real = float(np.mean([dice[more] - dice[fewer] for dice in cases.values()]))
                foretold = gain_between(slope.value, fewer, more)
                found.setdefault((fewer, more), []).append((foretold, real))
                print(f"{organ}, {fewer} to {more}: foretold {foretold:+.3f}, real {real:+.3f}")
    for (fewer, more), pairs in found.items():
        foretold, real = np.transpose(pairs)
        print(
            f"{fewer} to {more}, {len(pairs)} organs: foretold {foretold.mean():+.3f}, "
            f"real {real.mean():+.3f}, RMS error {np.sqrt(np.mean((foretold - real) ** 2)):.3f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=["ranking", "forecast"])
    parser.add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    {"ranking": ranking, "forecast": forecast}[arguments.check](*arguments.folders)
