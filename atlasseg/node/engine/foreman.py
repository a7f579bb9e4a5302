"""Hands the queued series to the contouring process, and starts that anew when it must."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from threading import Event

from atlasseg.contouring.results import CaseResult
from atlasseg.formats.dicom.files import read_header
from atlasseg.node.board import Board, one_line
from atlasseg.node.config import Config
from atlasseg.node.engine.orders import Order, files_digest
from atlasseg.node.engine.process import Engine
from atlasseg.node.spool.folders import free_bytes
from atlasseg.node.spool.queue import Spool
from atlasseg.node.spool.records import Series, Stage, StructureSet
from atlasseg.node.wholeness import BROKE_OFF, organs_cut
from atlasseg.runtime.errors import AtlassegError, InputError
from atlasseg.runtime.output.folder import is_intact

MAX_ATTEMPTS = 4
# A new process now and then returns whatever memory the old one has gathered.
_SERIES_PER_PROCESS = 100
_LIBRARY_LOOK_S = 60.0
_MAX_PAUSE_S = 60.0
_RESULT_BYTES = 50e6
_PART = "Contouring"
_STRUCTURE_SET = "rtstruct.dcm"
_log = logging.getLogger(__name__)


class Foreman:
    """One series at a time, in the order in which they came."""

    def __init__(
        self,
        spool: Spool,
        config: Config,
        board: Board,
        start: Callable[[Config, Event], Engine] = Engine,
    ) -> None:
        self._spool, self._config, self._board, self._start = spool, config, board, start

    def run(self, stop: Event) -> None:
        """A library that is unusable at the start raises `InputError`. Later, the series wait."""
        has_worked, pause_s = False, 0.0
        while not stop.wait(pause_s):
            digest = files_digest(self._config.methods)
            try:
                with closing(self._start(self._config, stop)) as engine:
                    engine.warm()
                    has_worked, pause_s, self._board.is_ready = True, 0.0, True
                    _log.info("The library is open, and the workers are ready")
                    self._work(engine, digest, stop)
            except AtlassegError as error:
                if isinstance(error, InputError) and not has_worked:
                    raise
                if not stop.is_set():
                    self._board.set_fault(_PART, f"{error}. It is started again")
                pause_s = min(2 * pause_s + 0.5, _MAX_PAUSE_S)
            finally:
                self._board.is_ready = False

    def _work(self, engine: Engine, digest: str, stop: Event) -> None:
        """Until it is time for a new process."""
        left, looked_at = _SERIES_PER_PROCESS, time.monotonic()
        while left and not stop.is_set():
            series = self._next()
            if series or time.monotonic() - looked_at > _LIBRARY_LOOK_S:
                if self._has_changed(digest):
                    _log.info("A library, a recipe or a site file has changed, and is opened again")
                    return
                looked_at = time.monotonic()
            if series:
                self._contour(series, engine, digest, stop)
                left -= 1
            else:
                engine.rest()

    def _has_changed(self, digest: str) -> bool:
        return files_digest(self._config.methods) != digest

    def _next(self) -> Series | None:
        """One that has brought the process down goes behind the others."""
        queued = sorted(self._spool.listed(Stage.QUEUED), key=lambda series: series.attempts)
        fault = self._why_no_room() if queued else ""
        self._board.set_fault(_PART, fault)
        return queued[0] if queued and not fault else None

    def _why_no_room(self) -> str:
        try:
            least_bytes = min(map(free_bytes, (self._config.out, self._spool.folders.root)))
        except OSError as error:
            return f"{error.filename} cannot be reached, so the series wait"
        return "the disk is full, so the series wait" if least_bytes < _RESULT_BYTES else ""

    def _contour(self, series: Series, engine: Engine, digest: str, stop: Event) -> None:
        spool, config = self._spool, self._config
        if series.attempts >= MAX_ATTEMPTS:
            reason = f"contouring began {MAX_ATTEMPTS} times and never ended. The log may say why"
            spool.update(series, stage=Stage.FAILED, reason=reason)
            return
        # Counted beforehand, since a series that kills the whole node leaves no time for it.
        if not spool.update(series, stage=Stage.CONTOURING, attempts=series.attempts + 1):
            return
        method = config.method_of(None if series.rule is None else config.rules[series.rule])
        order = Order(series.name, spool.folders.images(series.key), method, series.notices)
        try:
            result = engine.contour(order)
            if result.failed and (self._has_changed(digest) or self._why_no_room()):
                spool.update(series, stage=Stage.QUEUED)
            else:
                self._settle(series, result)
        except (AtlassegError, OSError) as error:
            spool.update(series, stage=Stage.QUEUED, attempts=series.attempts + (not stop.is_set()))
            raise AtlassegError(str(error)) from error

    def _settle(self, series: Series, result: CaseResult) -> None:
        folder = self._config.out / result.case
        if (
            fault := _why_not_whole(series, result)
            or result.error
            or _why_unsendable(folder, result)
        ):
            report = result.case if result.inputs_digest else ""
            self._spool.update(series, stage=Stage.FAILED, reason=fault, report=report)
        elif file := read_header(folder / _STRUCTURE_SET):
            doubts = [one_line(o.roi_name) for o in result.organs.values() if o.status != "ok"]
            uid = file.text("SOPInstanceUID")
            made = StructureSet(uid=uid, status=result.status, doubts=tuple(doubts))
            self._spool.update(series, report=result.case)
            self._spool.keep_result(series, made, file.path.read_bytes())


def _why_not_whole(series: Series, result: CaseResult) -> str:
    """A transfer may break off after its last image. Only the anatomy can then show that."""
    cut = organs_cut(result)
    if not series.is_unfinished or not (cut or result.error):
        return ""
    sign = f"the scan lacks some or all of {', '.join(cut)}" if cut else result.error
    return f"{BROKE_OFF}, and {sign}. Send the whole series again"


def _why_unsendable(folder: Path, result: CaseResult) -> str:
    if not (folder / _STRUCTURE_SET).is_file():
        return f"no structure set was written: {'; '.join(result.notices)}"
    return "" if is_intact(folder) else f"{folder} has been edited. Move it, and send the CT again"
