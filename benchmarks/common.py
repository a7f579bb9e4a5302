"""The OpenKBP patients that the figures are measured on, and the score."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from atlasseg.formats.cases import read_own_masks
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice, down_to_reference

ORGANS = ("Brainstem", "SpinalCord", "Parotid_L", "Parotid_R", "Bone_Mandible")
ATLASES = [f"pt_{n:03d}" for n in (2, 4, 13, 17, 20, 21, 24, 30, 31, 34)]
TARGETS = [f"pt_{n:03d}" for n in (54, 59, 60, 61, 62, 66)]
ONE_THREAD = os.environ | dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"), "1"
)


def halves(library: Path) -> tuple[list[str], list[str]]:
    """Every other patient in name order: half A for tuning, and half B for confirming."""
    names = sorted(path.name for path in library.glob("pt_*"))
    return names[::2], names[1::2]


def panel(library: Path) -> list[str]:
    """The first 20 patients of half B that have all five organs."""
    return [name for name in halves(library)[1] if len(masks_in(library / name)) == len(ORGANS)][
        :20
    ]


def linked(folder: Path, library: Path, names: Iterable[str]) -> Path:
    """A batch of some of the library's cases."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (folder / name).exists():
            (folder / name).symlink_to((library / name).resolve())
    return folder


def masks_in(case: Path) -> dict[str, Mask]:
    return {s.name: s.mask for s in read_own_masks(case, ORGANS.__contains__) if s.mask}


def organ_dice(auto: Mapping[str, Mask], truth: Mapping[str, Mask]) -> dict[str, float]:
    """A miss is 0. The cord is scored down to the clinician's lowest slice."""
    cut = {"SpinalCord": down_to_reference}
    return {
        organ: dice(cut.get(organ, lambda a, _: a)(auto[organ], mask), mask) if organ in auto else 0
        for organ, mask in truth.items()
    }


def organ_means(cases: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each organ's mean over the cases that have it, and the mean of those."""
    cases = list(cases)
    scores = {organ: [case[organ] for case in cases if organ in case] for organ in ORGANS}
    means = {organ: float(np.mean(values)) for organ, values in scores.items() if values}
    return means | {"mean": float(np.mean(list(means.values())))}
