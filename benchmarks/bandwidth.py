"""How far the registration's inner evaluation is from the machine's memory bandwidth."""

import argparse
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np
from common import ATLASES, ONE_THREAD, TARGETS
from threadpoolctl import threadpool_limits

from atlasseg.formats.images.files import read_image
from atlasseg.registration.deformable.free_form import Objective
from atlasseg.registration.prepare import prepare
from atlasseg.registration.register import register
from atlasseg.registration.settings import RegistrationSettings

# The floats that an evaluation must read for each voxel: the atlas's two, the target's one, and
# three of every other voxel's box. The nodes' rows are written and read twice, at 1.2 a voxel.
BYTES_A_VOXEL = 4 * (2 + 1 + 1.5 + 4 * 1.2)
# Its own, so that any version does the same work.
SETTINGS = RegistrationSettings.model_validate(
    {
        "affine": [{"voxel": "9 mm", "rigid_steps": 6, "affine_steps": 3}],
        "spline": [
            {"voxel": "7 mm", "node_spacing": "35 mm", "steps": 12, "bending_mm2": 30},
            {"voxel": "3 mm", "node_spacing": "8 mm", "steps": 12, "bending_mm2": 1.5},
        ],
    }
)


@threadpool_limits.wrap(1)
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--against", type=Path, help="a checkout of another version, to time too")
    arguments = parser.parse_args()
    library, settings = arguments.library, SETTINGS
    if other := arguments.against:
        call, env = [sys.executable, __file__, library], ONE_THREAD | {"PYTHONPATH": str(other)}
        print(f"{other}: {subprocess.check_output(call, env=env, text=True).split(',')[0]}")
    scans = (read_image(library / name / "ct.nii.gz") for name in (TARGETS[0], ATLASES[0]))
    target, atlas = (prepare(ct, settings.detail_mm) for ct in scans)
    found = register(target, atlas, settings).deformation
    objective = Objective(target.windowed, atlas.windowed, found, settings.spline[-1])
    seconds = min(timeit.repeat(lambda: objective(found.offsets_mm), number=1, repeat=50))
    source, copy = np.ones((2, 1 << 26), np.float32)
    copy_seconds = min(timeit.repeat(lambda: np.copyto(copy, source), number=1, repeat=5))
    voxels = target.windowed.voxels.size
    ours, memory = BYTES_A_VOXEL * voxels / seconds, 2 * source.nbytes / copy_seconds
    print(f"{1e9 * seconds / voxels:.1f} ns a voxel, {ours / 1e9:.1f} GB/s")
    print(f"a copy in memory moves {memory / 1e9:.1f} GB/s; we reach {ours / memory:.0%} of that")


if __name__ == "__main__":
    main()
