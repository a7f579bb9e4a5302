"""How far the registration's inner evaluation is from the machine's memory bandwidth."""

import argparse
import timeit
from pathlib import Path

import numpy as np
from common import ATLASES, TARGETS

from atlasseg.formats.images.files import read_image
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.registration.deformable.free_form import Objective
from atlasseg.registration.prepare import prepare
from atlasseg.registration.register import register

# The floats that an evaluation must move for each voxel. The warp reads the atlas and writes a
# value and three slopes; LNCC reads that value and four of the target's, and writes a derivative;
# the pass back to the nodes reads the derivative and the slopes.
BYTES_A_VOXEL = 4 * (5 + 6 + 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    library, settings = parser.parse_args().library, read_recipe().registration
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
