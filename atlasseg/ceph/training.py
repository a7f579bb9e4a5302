"""`ceph train`: reads traced radiographs onto the cluster, and grows a forest in each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from atlasseg.ceph.clinical.layout import NOT_UPRIGHT, leans_over
from atlasseg.ceph.engine.learning import Example, learn
from atlasseg.ceph.engine.pose import Points
from atlasseg.ceph.engine.shape import ShapeModel, pose_of, span
from atlasseg.ceph.engine.stages import PLAN, Plan, Stage
from atlasseg.ceph.files.point_files import matched, read_points
from atlasseg.ceph.model import Header, Model, Search, is_model, write_model
from atlasseg.ceph.radiographs import Scale, find_radiographs, read_radiograph, stated_scale
from atlasseg.runtime.cluster.stages import wait_for
from atlasseg.runtime.cluster.tasks import Cluster, Compute, start_cluster
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_file
from atlasseg.runtime.paths import AnyPath
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.scheduling import Pending

MIN_IMAGES = 3
_READING = "Reading radiographs"
# The skull's size and lean are taken from the landmarks, so they must span some of the image.
_MIN_SHARE = 0.12
_BEYOND_EDGE = 0.01
# A landmark this far from its usual place, as a share of the shape's size, is another landmark.
_MAX_STRAY = 0.4


@dataclass(frozen=True, eq=False)
class Traced:
    """What is known of a traced radiograph without its pixels. `side` is its pyramid's."""

    name: str
    path: Path
    places: Points
    scale: Scale
    side: float
    digest: str
    notices: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Case:
    """A traced radiograph whose pixels are on a worker."""

    traced: Traced
    example: Pending[Example]


def train(
    images: AnyPath,
    points: AnyPath,
    out: AnyPath,
    seed: int = 0,
    pixel_mm: float | None = None,
    compute: Compute | None = None,
    progress: Progress = SILENT,
    plan: Plan = PLAN,
) -> Model:
    """Train on every image that has points, and write the model to the file `out`."""
    stated_scale(pixel_mm)
    pairs = paired(Path(images), Path(points), progress)
    with (
        output_file(Path(out), is_model) as file,
        start_cluster(compute or Compute(), progress) as cluster,
    ):
        cases = load(cluster, pairs, pixel_mm, progress)
        model = trained(cluster, cases, plan, seed, progress, "Growing forests")
        write_model(model, file)
    return model


def paired(images: Path, points: Path, progress: Progress) -> dict[str, tuple[Path, Points]]:
    """Each image that has points, by name."""
    files = find_radiographs([images], progress)
    tracings = matched(read_points(points), files, progress)
    if len(tracings) < MIN_IMAGES:
        raise InputError(
            f"{len(tracings)} images of {images} have points of the same name in {points}, and "
            f"training needs {MIN_IMAGES} or more"
        )
    return {name: (files[name], pixels) for name, pixels in tracings.items()}


def load(
    cluster: Cluster,
    pairs: dict[str, tuple[Path, Points]],
    pixel_mm: float | None,
    progress: Progress,
) -> list[Case]:
    """Read the radiographs onto the workers. Raises `InputError` on points that cannot be right."""
    progress.start(_READING, len(pairs))
    read = [cluster.read(_read, name, *pair, pixel_mm) for name, pair in pairs.items()]
    known = [cluster.run(_traced, each) for each in read]
    examples = [cluster.run(_example, each) for each in read]
    wait_for(cluster, known, progress, _READING)
    cases = [
        Case(traced.result(), example) for traced, example in zip(known, examples, strict=True)
    ]
    for case in cases:
        for notice in case.traced.notices:
            progress.notice(f"{case.traced.name}: {notice}")
    _check_layouts([case.traced for case in cases])
    return cases


def _read(name: str, path: Path, pixels: Points, pixel_mm: float | None) -> tuple[Traced, Example]:
    found = read_radiograph(path, pixel_mm)
    pyramid, places = found.pyramid, found.scale.squared(pixels)
    if not (held := pyramid.holds(places, -_BEYOND_EDGE * pyramid.side)).all():
        raise InputError(
            f"{path}: landmark {held.argmin() + 1} has no place on the image. The points must be "
            "x,y in this image's pixels, from its top left corner"
        )
    if span(places) < _MIN_SHARE * pyramid.side:
        raise InputError(
            f"{path}: its landmarks span under {_MIN_SHARE:.0%} of it, too little to give the "
            "skull's size and lean. They must be in pixels, and two or more must lie far apart"
        )
    if leans_over(places):
        raise InputError(f"{path}: in its points, {NOT_UPRIGHT}")
    traced = Traced(name, path, places, found.scale, pyramid.side, found.digest, found.notices)
    return traced, Example.of(pyramid, places)


def _traced(read: tuple[Traced, Example]) -> Traced:
    return read[0]


def _example(read: tuple[Traced, Example]) -> Example:
    return read[1]


def _check_layouts(tracings: Sequence[Traced]) -> None:
    mean = ShapeModel.learned([each.places for each in tracings]).mean
    strays = np.abs([pose_of(mean, each.places).to_frame(each.places) - mean for each in tracings])
    if strays.max() > _MAX_STRAY:
        image, landmark = divmod(int(strays.argmax()), len(mean))
        raise InputError(
            f"{tracings[image].name}: landmark {landmark + 1} lies far from where the other images "
            "have it. Check the order of its points"
        )


def trained(
    cluster: Cluster, cases: Sequence[Case], plan: Plan, seed: int, progress: Progress, label: str
) -> Model:
    """Grow the detector, and a forest for each stage and landmark. `label` is for `progress`."""
    tracings, examples = [case.traced for case in cases], [case.example for case in cases]
    shape = ShapeModel.learned([each.places for each in tracings])
    detector = cluster.run(learn, examples, shape.mean, None, plan.detection, seed)
    rows = [
        [cluster.run(learn, examples, shape.mean, n, stage, seed) for n in range(len(shape.mean))]
        for stage in plan.stages
    ]
    pending = [detector, *(forest for row in rows for forest in row)]
    progress.start(label, len(pending))
    wait_for(cluster, pending, progress, label)
    header = Header(
        images=len(cases),
        seed=seed,
        share=np.median([abs(pose_of(shape.mean, t.places).turn) / t.side for t in tracings]),
        detection=_search(plan.detection),
        stages=tuple(map(_search, plan.stages)),
    )
    forests = tuple(tuple(forest.result() for forest in row) for row in rows)
    return Model(header, shape, detector.result(), forests)


def _search(stage: Stage) -> Search:
    return Search(frame=stage.frame, displacement=stage.displacement, iterations=stage.iterations)
