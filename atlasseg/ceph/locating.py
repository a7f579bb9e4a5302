"""`ceph locate`: traces radiographs with a model."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import TypeAlias

import numpy as np
from pydantic import ValidationError

from atlasseg.ceph import tables
from atlasseg.ceph.layout import landmark_names, why_not_standard
from atlasseg.ceph.measurements import measure_all
from atlasseg.ceph.model import Model, read_model
from atlasseg.ceph.picture import draw_tracing
from atlasseg.ceph.point_files import write_points
from atlasseg.ceph.radiographs import Radiograph, find_radiographs, read_radiograph, stated_scale
from atlasseg.ceph.results import Landmark, Tracing
from atlasseg.ceph.search import DOUBTFUL, search
from atlasseg.runtime.cluster import Compute, Pending, start_cluster
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output import OutputFolder, output_folder
from atlasseg.runtime.progress import SILENT, Progress

# A tracing, and its picture as a PNG file unless it failed.
_Drawn: TypeAlias = tuple[Tracing, bytes]

NOT_A_SKULL = "it is not a lateral cephalogram like those that the model was trained on"
_STAGE = "Radiographs"
# For fewer, starting the workers takes longer than the work.
_WORTH_A_CLUSTER = 16


def locate(
    images: Sequence[Path],
    model_path: Path,
    out: Path,
    pixel_mm: float | None = None,
    compute: Compute | None = None,
    progress: Progress = SILENT,
    on_result: Callable[[Tracing], None] = lambda _: None,
) -> list[Tracing]:
    """Write each image's points, record and picture, and the tables of all that `out` holds."""
    stated_scale(pixel_mm)
    files, model = find_radiographs(images, progress), read_model(model_path)
    if reason := why_not_standard(model.shape.mean):
        progress.notice(f"This model gives no measurements: {reason}")
    results = []
    with output_folder(out, images, "ceph locate") as output:
        output.check_files([tables.MEASUREMENTS, tables.POINTS, tables.SUMMARY])
        progress.start(_STAGE, len(files))
        try:
            for drawn in _traced(model, files, pixel_mm, compute or Compute(), progress):
                results.append(_published(output, *drawn))
                on_result(results[-1])
                progress.advance(_STAGE)
        finally:
            # Also after Ctrl-C, so that the tables never tell of points that have been replaced.
            with output.files() as folder:
                tables.write_tables(
                    folder, [*filter(None, map(_stored, sorted(out.glob("*.json"))))]
                )
    return results


def trace(model: Model, radiograph: Radiograph, name: str = "", source: str = "") -> Tracing:
    """The landmarks of one radiograph and, if they are the standard ones, its measurements."""
    fit, scale = search(model, radiograph.pyramid), radiograph.scale
    if not fit.is_skull:
        return _failed(name, source, NOT_A_SKULL, radiograph.digest)
    # Measured as they are written, so that `measure` finds the same in the file.
    pixels, names = np.round(scale.pixels(fit.places), 2), landmark_names(model.shape.mean)
    places, held = scale.squared(pixels), fit.confidence > 0
    landmarks = [
        Landmark(name=label, x=point.real, y=point.imag, confidence=round(confidence, 2))
        for label, point, confidence in zip(names, pixels, fit.confidence, strict=True)
    ]
    doubts = {
        "not found on the image": list(compress(names, ~held)),
        "doubtful": [each.name for each in compress(landmarks, held) if _doubtful(each)],
    }
    reasons = [f"{doubt}: {', '.join(which)}" for doubt, which in doubts.items() if which]
    is_standard = not why_not_standard(model.shape.mean)
    return Tracing(
        image=name,
        source=source,
        image_digest=radiograph.digest,
        status="review" if reasons else "ok",
        reasons=tuple(reasons),
        notices=radiograph.notices,
        pixel_mm=scale.sides_mm,
        pixel_source=scale.source,
        landmarks=tuple(landmarks),
        measurements=tuple(measure_all(places, scale.height_mm, held)) if is_standard else (),
    )


def _doubtful(landmark: Landmark) -> bool:
    return landmark.confidence < DOUBTFUL


def _failed(name: str, source: str, reason: str, digest: str = "") -> Tracing:
    return Tracing(
        image=name, source=source, image_digest=digest, status="failed", reasons=(reason,)
    )


def _traced(
    model: Model,
    files: Mapping[str, Path],
    pixel_mm: float | None,
    compute: Compute,
    progress: Progress,
) -> Iterator[_Drawn]:
    jobs = [(name, str(path.absolute()), path) for name, path in files.items()]
    if not compute.scheduler and (compute.workers == 1 or len(jobs) < _WORTH_A_CLUSTER):
        yield from (_drawn(model, _read(path, pixel_mm), *names) for *names, path in jobs)
        return
    with start_cluster(compute, progress) as cluster:
        sent, queue = cluster.send(model), deque[Pending[_Drawn]]()
        for *names, path in jobs:
            queue.append(cluster.run(_drawn, sent, cluster.read(_read, path, pixel_mm), *names))
            if len(queue) > 2 * cluster.worker_count:
                yield queue.popleft().result()
        yield from (each.result() for each in queue)


def _read(path: Path, pixel_mm: float | None) -> Radiograph | InputError:
    try:
        return read_radiograph(path, pixel_mm)
    except InputError as error:
        return error


def _drawn(model: Model, radiograph: Radiograph | InputError, name: str, source: str) -> _Drawn:
    if isinstance(radiograph, InputError):
        return _failed(name, source, str(radiograph)), b""
    found = trace(model, radiograph, name, source)
    if not found.landmarks:
        return found, b""
    places, doubtful = radiograph.scale.squared(found.pixels), [*map(_doubtful, found.landmarks)]
    return found, draw_tracing(radiograph.pyramid, places, np.array(doubtful), found.measurements)


def _published(output: OutputFolder, found: Tracing, picture: bytes) -> Tracing:
    """The tracing, or a failure if it may not take the place of what is there."""
    record, points, drawing = (f"{found.image}{end}" for end in (".json", ".txt", "-tracing.png"))
    try:
        earlier = _stored(output.path / record)
        if earlier and earlier.landmarks and _is_another(earlier, found):
            raise InputError(f"{output.path} has the tracing of {earlier.source} under this name")
        with output.files(replacing={points, drawing}.__contains__) as folder:
            (folder / record).write_text(found.model_dump_json(indent=2), encoding="utf-8")
            if found.landmarks:
                write_points(folder / points, found.pixels)
                (folder / drawing).write_bytes(picture)
    except InputError as error:
        return _failed(found.image, found.source, str(error))
    return found


def _is_another(earlier: Tracing, later: Tracing) -> bool:
    return earlier.source != later.source and earlier.image_digest != later.image_digest


def _stored(path: Path) -> Tracing | None:
    with suppress(OSError, ValidationError):
        found = Tracing.model_validate_json(path.read_bytes())
        return found if path.name == f"{found.image}.json" else None
    return None
