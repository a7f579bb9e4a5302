"""Decides what becomes of a series that has gone quiet."""

import logging
from dataclasses import dataclass

from atlasseg.formats.dicom.ct.planes import Plane
from atlasseg.formats.dicom.ct.series import assemble, group_planes
from atlasseg.formats.dicom.files import DicomFile, read_headers
from atlasseg.formats.limits import MIN_CONTOURING_EXTENT_MM
from atlasseg.node.config import Config
from atlasseg.node.spool.queue import CAME_AGAIN, Spool
from atlasseg.node.spool.records import Series, Stage
from atlasseg.node.values import in_words
from atlasseg.node.wholeness import BROKE_OFF, Lack, lack_in, superseded
from atlasseg.runtime.errors import explained

# A sign that whole series show too may hold one up for so many quiet times.
_QUIETS_IN_DOUBT = 4
_SAME_PLACE_MM = 0.1
_REFUSED = Lack("one of its images was refused")
_PARTLY_DELETED = Lack("it has changed, but the images that came before have been deleted")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sorter:
    """Queues a series, passes it over, or lets it wait for the rest of its slices."""

    spool: Spool
    config: Config

    def sort_due(self, now: float) -> None:
        """Each series of which nothing has come for long enough. `now` is a monotonic time."""
        for series in self.spool.listed(Stage.WAITING):
            if (silent_s := now - series.heard_at) >= max(self.config.quiet_s, series.waits_s):
                try:
                    self._sort(series, silent_s)
                except Exception as error:
                    _log.debug("%s cannot be sorted", series.name, exc_info=error)
                    if series.is_unfinished:
                        self._hold(series, Lack(BROKE_OFF), silent_s)
                    else:
                        self.spool.update(series, stage=Stage.FAILED, reason=explained(error))

    def _sort(self, series: Series, silent_s: float) -> None:
        before = self.spool.contoured_before(series)
        images = self.spool.folders.checksums(series.key) if before else {}
        if images and images.items() <= before.items():
            self.spool.release(series, CAME_AGAIN)
            return
        if series.has_refusal:
            self._hold(series, _REFUSED, silent_s)
            return
        files = read_headers(self.spool.folders.images(series.key))
        planes = [plane for group in group_planes(files) for plane in group]
        no_scan, outdated = _why_no_scan(files, planes), superseded(planes)
        if series.is_unfinished and (no_scan or outdated):
            self._hold(series, Lack(BROKE_OFF), silent_s)
        elif before.keys() - images.keys() and not _reaches(planes, series.span_mm):
            self._hold(series, _PARTLY_DELETED, silent_s)
        elif no_scan:
            self.spool.update(series, stage=Stage.PASSED_OVER, reason=no_scan)
        elif outdated:
            self.spool.drop(series, outdated)
        else:
            self._sort_scan(series, planes, len(files), silent_s)

    def _sort_scan(self, series: Series, planes: list[Plane], count: int, silent_s: float) -> None:
        rule = self._rule_for(planes, series.caller)
        if rule is not None and (skip := self.config.rules[rule].skip):
            self.spool.update(series, stage=Stage.PASSED_OVER, reason=f"rule {rule + 1}: {skip}")
            return
        lack = lack_in(assemble(planes), count)
        if not lack and series.is_unfinished:
            lack = Lack(f"{BROKE_OFF}, so its last slices may be missing", is_certain=False)
        if lack and self._hold(series, lack, silent_s):
            return
        self.spool.update(
            series,
            stage=Stage.QUEUED,
            reason="" if rule is None else f"by rule {rule + 1}",
            rule=rule,
            notices=(*([lack.reason] if lack else []), *self._on_its_uid(series)),
            span_mm=_span_mm(planes),
        )

    def _rule_for(self, planes: list[Plane], caller: str) -> int | None:
        middle = sorted(planes, key=lambda plane: plane.height_mm)[len(planes) // 2]
        return next((n for n, r in enumerate(self.config.rules) if r.applies(middle, caller)), None)

    def _hold(self, series: Series, lack: Lack, silent_s: float) -> bool:
        """False if the series has waited out a mere doubt, and can go on."""
        waits_s = self.config.patience_s
        if not lack.is_certain:
            waits_s = min(waits_s, _QUIETS_IN_DOUBT * self.config.quiet_s)
        if silent_s < waits_s:
            reason = f"{lack.reason}. It waits up to {in_words(waits_s)} for the rest"
            self.spool.update(series, reason=reason, waits_s=waits_s)
        elif lack.is_certain:
            reason = f"{lack.reason}. Send the whole series again"
            self.spool.update(series, stage=Stage.FAILED, reason=reason)
        return silent_s < waits_s or lack.is_certain

    def _on_its_uid(self, series: Series) -> list[str]:
        if sum(each.series_uid == series.series_uid for each in self.spool.listed()) > 1:
            return ["its SeriesInstanceUID also came under another patient or study"]
        return []


def _span_mm(planes: list[Plane]) -> tuple[float, float]:
    z_mm = [float(plane.origin_mm[2]) for plane in planes]
    return min(z_mm), max(z_mm)


def _reaches(planes: list[Plane], span_mm: tuple[float, float]) -> bool:
    if not planes:
        return False
    low_mm, high_mm = _span_mm(planes)
    return max(low_mm - span_mm[0], span_mm[1] - high_mm) < _SAME_PLACE_MM


def _why_no_scan(files: list[DicomFile], planes: list[Plane]) -> str:
    """Empty if the planes may be a planning CT."""
    if not any(file.is_ct for file in files):
        return "it is not a CT scan"
    if not planes:
        return "it is a scout or a report"
    if not any(plane.is_axial for plane in planes):
        return "its slices are not axial"
    heights_mm = [plane.height_mm for plane in planes]
    if (extent_mm := max(heights_mm) - min(heights_mm)) < MIN_CONTOURING_EXTENT_MM:
        return f"its slices span only {extent_mm:.3g} mm"
    return ""
