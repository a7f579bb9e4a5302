"""`ceph demo`: trains on made-up cephalograms and traces another, offline."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from atlasseg.ceph.clinical.synthetic import PIXEL_MM, write_synthetic
from atlasseg.ceph.files.point_files import read_points
from atlasseg.ceph.locating import locate
from atlasseg.ceph.results import Tracing
from atlasseg.ceph.training import train
from atlasseg.runtime.cluster.tasks import Compute
from atlasseg.runtime.errors import AtlassegError
from atlasseg.runtime.output.folder import output_folder
from atlasseg.runtime.progress import SILENT, Progress

_SEEDS = {"training": range(1, 13), "patient": [100]}


@dataclass(frozen=True)
class Demo:
    """The tracing, its mean distance from the true landmarks, and the folder that it is in."""

    tracing: Tracing
    error_mm: float
    folder: Path


def run_demo(out: Path, compute: Compute | None = None, progress: Progress = SILENT) -> Demo:
    """Make `training/`, `patient/` and `model.ceph` under `out`, and trace into `results/`."""
    with output_folder(out, command="ceph demo") as output:
        for name, seeds in _SEEDS.items():
            with output.folder(name) as folder:
                write_synthetic(folder / "images", folder / "points", seeds)
    training, patient, model = out / "training", out / "patient", out / "model.ceph"
    train(training / "images", training / "points", model, compute=compute, progress=progress)
    [tracing] = locate([patient / "images"], model, out / "results", PIXEL_MM, progress=progress)
    if not tracing.landmarks:
        raise AtlassegError(f"{tracing.image}: {tracing.reasons[0]}")
    errors = np.abs(tracing.pixels - read_points(patient / "points")[tracing.image])
    return Demo(tracing, PIXEL_MM * float(errors.mean()), out / "results")
