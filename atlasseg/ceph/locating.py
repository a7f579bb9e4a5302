"""`ceph locate`: traces radiographs with a model."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from atlasseg.ceph.clinical.layout import why_not_standard
from atlasseg.ceph.engine.search import DOUBTFUL
from atlasseg.ceph.files import tables
from atlasseg.ceph.files.picture import draw_tracing
from atlasseg.ceph.files.point_files import write_points
from atlasseg.ceph.model import Model, read_model
from atlasseg.ceph.radiographs import (
    Radiograph,
    find_radiographs,
    read_radiograph,
    stated_scale,
)
from atlasseg.ceph.results import Tracing
from atlasseg.ceph.tracing import trace
from atlasseg.runtime.cluster.look_ahead import finish_in_order
from atlasseg.runtime.cluster.tasks import Compute, start_cluster
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import OutputFolder, output_folder
from atlasseg.runtime.output.records import read_record, write_record
from atlasseg.runtime.paths import AnyPath, AnyPaths, as_paths
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.text import as_text

# A tracing, and its picture as a PNG file unless it failed.
_Drawn: TypeAlias = tuple[Tracing, bytes]

_STAGE = "Radiographs"
_EARLIER = "earlier"
# For fewer, starting the workers takes longer than the work.
_WORTH_A_CLUSTER = 16


def locate(
    images: AnyPaths,
    model_path: AnyPath,
    out: AnyPath,
    pixel_mm: float | None = None,
    compute: Compute | None = None,
    progress: Progress = SILENT,
    on_result: Callable[[Tracing], None] = lambda _: None,
) -> list[Tracing]:
    """Write each image's points, record and picture, and the tables of all that `out` holds."""
    images, out = as_paths(images), Path(out)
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
            records = filter(None, map(_stored, sorted(out.glob("*.json"))))
            with output.files() as folder:
                tables.write_tables(folder, list(records))
    return results


def _traced(
    model: Model,
    files: Mapping[str, Path],
    pixel_mm: float | None,
    compute: Compute,
    progress: Progress,
) -> Iterator[_Drawn]:
    jobs = [(name, as_text(path.absolute()), path) for name, path in files.items()]
    if not compute.scheduler and (compute.workers == 1 or len(jobs) < _WORTH_A_CLUSTER):
        yield from (_drawn(model, _read(path, pixel_mm), *names) for *names, path in jobs)
        return
    with start_cluster(compute, progress) as cluster:
        sent = cluster.send(model)
        started = (
            cluster.run(_drawn, sent, cluster.read(_read, path, pixel_mm), *names)
            for *names, path in jobs
        )
        yield from finish_in_order(
            started, lambda task: task.result(), lambda: 2 * cluster.worker_count
        )


def _read(path: Path, pixel_mm: float | None) -> Radiograph | InputError:
    try:
        return read_radiograph(path, pixel_mm)
    except InputError as error:
        return error


def _drawn(model: Model, radiograph: Radiograph | InputError, name: str, source: str) -> _Drawn:
    if isinstance(radiograph, InputError):
        return Tracing.failed(name, source, as_text(radiograph)), b""
    found = trace(model, radiograph, name, source)
    if not found.landmarks:
        return found, b""
    places = radiograph.scale.squared(found.pixels)
    doubtful = np.array([each.confidence < DOUBTFUL for each in found.landmarks])
    return found, draw_tracing(radiograph.pyramid, places, doubtful, found.measurements)


def _published(output: OutputFolder, found: Tracing, picture: bytes) -> Tracing:
    """The tracing, or a failure if it may not take the place of what is there."""
    record, points, drawing = (f"{found.image}{end}" for end in (".json", ".txt", "-tracing.png"))
    try:
        earlier = _stored(output.path / record)
        is_another = earlier and earlier.landmarks and earlier.image_digest != found.image_digest
        if earlier and is_another and earlier.source != found.source:
            raise InputError(f"{output.path} has the tracing of {earlier.source} under this name")
        with output.files(replacing={points, drawing}.__contains__) as folder:
            if earlier and is_another:
                # Every patient's film may be saved to one path.
                shelf = folder / _EARLIER / earlier.image_digest[:8]
                _copy([output.path / name for name in (record, points, drawing)], shelf)
            write_record(folder / record, found)
            if found.landmarks:
                write_points(folder / points, found.pixels)
                (folder / drawing).write_bytes(picture)
    except InputError as error:
        return Tracing.failed(found.image, found.source, str(error))
    return found


def _copy(files: Sequence[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for file in filter(Path.is_file, files):
        shutil.copy2(file, folder)


def _stored(path: Path) -> Tracing | None:
    found = read_record(path, Tracing)
    return found if found and path.name == f"{found.image}.json" else None
