"""Our registration beside its peers: one thread, the same pairs, the same run.

Needs conda-forge's niftyreg on PATH, and `pip install picsl-greedy itk-elastix`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from common import ATLASES, ONE_THREAD, TARGETS, masks_in, organ_dice, organ_means
from peers import TOOLS

from atlasseg.imaging.grid import Grid
from atlasseg.imaging.volumes import Mask


def measure(tool: str, target: Path, atlas: Path) -> dict:
    with tempfile.TemporaryDirectory() as work:
        call = [sys.executable, Path(__file__).with_name("peers.py"), tool, target, atlas, work]
        printed = subprocess.run(call, check=True, stdout=subprocess.PIPE, env=ONE_THREAD).stdout
        truth = masks_in(target)
        warped = {organ: cut_at_half(Path(work, f"{organ}.nii.gz")) for organ in truth}
    return json.loads(printed.splitlines()[-1]) | {"dice": organ_dice(warped, truth)}


def cut_at_half(path: Path) -> Mask:
    image = nib.load(path)
    return Mask(Grid(image.shape, np.diag([-1, -1, 1, 1]) @ image.affine), image.get_fdata() >= 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="made by `atlasseg fetch openkbp`")
    parser.add_argument("--peers", nargs="*", choices=list(TOOLS)[1:], default=list(TOOLS)[1:])
    arguments = parser.parse_args()
    runs = {tool: [] for tool in ("atlasseg", *arguments.peers)}
    # Pair by pair, so that a change in the machine's load meets every tool alike.
    for target in TARGETS:
        for tool, done in runs.items():
            done.append(measure(tool, arguments.library / target, arguments.library / ATLASES[0]))
            print(f"{target} {tool}: {done[-1]['seconds']:.2f} s", file=sys.stderr)
    seconds = {tool: np.mean([run["seconds"] for run in done]) for tool, done in runs.items()}
    print(
        "| Tool | CPU s a pair | Times ours | Peak MiB | Single-atlas Dice |\n" + "|---" * 5 + "|"
    )
    for tool, done in runs.items():
        peak_mib = max(run["peak_mib"] for run in done)
        dice = organ_means(run["dice"] for run in done)["mean"]
        ratio = seconds[tool] / seconds["atlasseg"]
        print(f"| {tool} | {seconds[tool]:.2f} | {ratio:.0f} | {peak_mib:.0f} | {dice:.3f} |")


if __name__ == "__main__":
    main()
