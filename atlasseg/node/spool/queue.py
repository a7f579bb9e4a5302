"""The series in the spool, and every change of their stage. Any thread may call it."""

import logging
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from atlasseg.node.board import one_line
from atlasseg.node.config import Config
from atlasseg.node.spool.arrival import Arrival, RefusedError, Status
from atlasseg.node.spool.folders import Folders, free_bytes
from atlasseg.node.spool.records import Contoured, Receipt, Series, Stage, StructureSet, now
from atlasseg.runtime.output.records import read_record

# So many finished series are listed. Older ones leave the memory once their images have gone.
RECENT = 200
CAME_AGAIN = "it came again unchanged, and was not contoured again"
_AFRESH = {"stage": Stage.WAITING, "reason": "", "notices": (), "attempts": 0}
_MAX_IMAGES = 10_000
_log = logging.getLogger(__name__)


class Spool:
    """Whoever works on a series holds a snapshot of it, and cannot undo what came in since."""

    def __init__(self, folders: Folders, config: Config) -> None:
        self.folders, self._config = folders, config
        self._lock = threading.RLock()
        self._series: dict[str, Series] = {}
        # For each series, the senders that have not finished it, and when each was last heard.
        self._senders: dict[str, dict[object, float]] = defaultdict(dict)
        for key in folders.keys():  # noqa: SIM118
            self._resume(key)

    def _resume(self, key: str) -> None:
        if series := self._find(key):
            if series.stage in (Stage.QUEUED, Stage.CONTOURING):
                # The rules may have changed since it was sorted.
                self._note(key, stage=Stage.WAITING)
            self._close_if_delivered(key)

    def _find(self, key: str) -> Series | None:
        if key not in self._series:
            sizes = [path.stat().st_size for path in self.folders.images(key).glob("*.dcm")]
            series = read_record(self.folders.record(key), Series)
            if series is None and not sizes:
                return None
            lost = {"stage": Stage.FAILED, "reason": "its record is damaged. Send it again"}
            self._series[key] = series or Series.of(key).model_copy(update=lost)
            self._note(key, size_bytes=sum(sizes), **{"image_count": len(sizes)} if sizes else {})
        return self._series[key]

    def listed(self, *stages: Stage) -> list[Series]:
        """The series at these stages, or all of them, in the order in which they came."""
        with self._lock:
            found = [each for each in self._series.values() if not stages or each.stage in stages]
        return sorted(found, key=lambda series: series.received)

    def is_current(self, series: Series) -> bool:
        """Whether no image has come or changed since this snapshot."""
        with self._lock:
            latest = self._series.get(series.key)
            return latest is not None and latest.revision == series.revision

    def store(self, arrival: Arrival, caller: str, sender: object) -> None:
        """When this returns, the object is on the disk. Otherwise it raises `RefusedError`."""
        path = self.folders.images(arrival.series_key) / arrival.file_name
        try:
            if arrival.damage:
                raise RefusedError(Status.CANNOT_UNDERSTAND, arrival.damage)
            if not (_has_content(path, arrival.content) and self._hear_again(arrival.series_key)):
                self._add(arrival, path, caller, sender)
        except (OSError, RefusedError) as error:
            self._miss(arrival.series_key, sender)
            if isinstance(error, RefusedError):
                raise
            reason = f"the spool cannot be written to ({error.strerror})"
            raise RefusedError(Status.OUT_OF_RESOURCES, reason) from error

    def _hear_again(self, key: str) -> bool:
        """False if the series came to nothing: whoever sends it again wants another try."""
        with self._lock:
            series = self._find(key)
            if series is None or series.stage in (Stage.FAILED, Stage.PASSED_OVER):
                return False
            self._note(key, heard_at=time.monotonic())
            return series.size_bytes > 0

    def _add(self, arrival: Arrival, path: Path, caller: str, sender: object) -> None:
        key, size_bytes = arrival.series_key, len(arrival.content)
        self._check_room(key, size_bytes - _size(path))
        with self.folders.draft(arrival.content) as draft, self._lock:
            if self._find(key) is None:
                first = Series.of(key, arrival, caller).model_copy(update={"is_unfinished": True})
                self.folders.write(self.folders.record(key), first)
                self._series[key] = first
                _log.info("%s: comes from %s", first.name, caller or "the watched folder")
            # The record goes first, so that no restart finds a new image beside an old result.
            series, replaced_bytes = self._reopen(key, sender), _size(path)
            self.folders.place(draft, path)
            count = (series.image_count if series.size_bytes else 0) + (not replaced_bytes)
            total_bytes = series.size_bytes + size_bytes - replaced_bytes
            self._note(key, image_count=count, size_bytes=total_bytes)

    def _check_room(self, key: str, added_bytes: int) -> None:
        limits = self._config.limits
        with self._lock:
            series = self._find(key)
            own_bytes, count = (series.size_bytes, series.image_count) if series else (0, 0)
            all_bytes = sum(each.size_bytes for each in self._series.values())
        faults = {
            "its series is over limits.series": own_bytes + added_bytes > limits.series_bytes,
            f"its series has over {_MAX_IMAGES} images": count + (added_bytes > 0) > _MAX_IMAGES,
            "the spool is full, by limits.spool": all_bytes + added_bytes > limits.spool_bytes,
            "the spool's disk is full, by limits.free": free_bytes(self.folders.root) - added_bytes
            < limits.free_bytes,
        }
        if reason := next((reason for reason, holds in faults.items() if holds), None):
            raise RefusedError(Status.OUT_OF_RESOURCES, reason)

    def _reopen(self, key: str, sender: object) -> Series:
        series = self._series[key]
        # After a refusal for a full disk, the record there may be behind the one in memory.
        if series.stage is not Stage.WAITING or not series.is_unfinished or series.has_refusal:
            self._save(key, **_AFRESH, is_unfinished=True)
        return self._hear(key, sender)

    def _hear(self, key: str, sender: object) -> Series:
        self._senders[key][sender] = heard_at = time.monotonic()
        return self._void(key, heard_at=heard_at)

    def _void(self, key: str, **changes: object) -> Series:
        """Whatever is being done with the series no longer counts, and it is sorted anew."""
        return self._note(key, revision=self._series[key].revision + 1, waits_s=0, **changes)

    def _miss(self, key: str, sender: object) -> None:
        """A series that has lost an image is not whole, though nothing in it may show that."""
        with self._lock, suppress(OSError):
            if (series := self._find(key)) and series.size_bytes:
                if series.stage is not Stage.WAITING or not series.has_refusal:
                    self._change(key, **_AFRESH, is_unfinished=True, has_refusal=True)
                self._hear(key, sender)

    def finish(self, key: str, sender: object, began_at: float) -> None:
        """A sender has sent all that it has. That makes up for any who broke off earlier."""
        with self._lock:
            senders, series = self._senders.pop(key, {}), self._series.get(key)
            if others := {s: at for s, at in senders.items() if s is not sender and at > began_at}:
                self._senders[key] = others
            elif series and series.is_unfinished:
                if series.stage.has_result:
                    self._change(key, is_unfinished=False, has_refusal=False)
                else:
                    self._change(key, is_unfinished=False, has_refusal=False, **_AFRESH)
                    self._void(key)
            elif series and series.stage.has_result and series.reason != CAME_AGAIN:
                self._change(key, reason=CAME_AGAIN)

    def drop(self, series: Series, paths: Sequence[Path]) -> None:
        """Delete some of a waiting series' images, unless the snapshot is out of date."""
        with self._lock:
            if self.is_current(series):
                size_bytes = series.size_bytes - sum(map(_size, paths))
                for path in paths:
                    path.unlink()
                self._void(
                    series.key, image_count=series.image_count - len(paths), size_bytes=size_bytes
                )
                _log.info("%s: %d images came again under new UIDs", series.name, len(paths))

    def update(self, series: Series, **changes: object) -> Series | None:
        """None if the snapshot is out of date: the series is then waiting again."""
        with self._lock:
            return self._change(series.key, **changes) if self.is_current(series) else None

    def contoured_before(self, series: Series) -> dict[str, str]:
        """The checksums of the images that its structure set was drawn on, if that is of use."""
        made, record = series.made, read_record(self.folders.contoured(series.key), Contoured)
        if not (made and record and record.uid == made.uid):
            return {}
        is_of_use = made.is_delivered or self.folders.structure_set(series.key).is_file()
        return record.images if is_of_use else {}

    def keep_result(self, series: Series, made: StructureSet, content: bytes) -> None:
        """Hold a structure set for sending, unless it is stale already. May raise `OSError`."""
        images = self.folders.checksums(series.key)
        with self._lock:
            if self.is_current(series):
                contoured = Contoured(uid=made.uid, images=images)
                self.folders.write(self.folders.structure_set(series.key), content)
                self.folders.write(self.folders.contoured(series.key), contoured)
                if series.made and series.made.uid == made.uid:
                    made = series.made
                elif self._series[series.key].receipts:
                    made = made.model_copy(update={"replaces_sent": True})
                self._save(series.key, made=made, attempts=0)
                _log.info("%s: contoured. Its worst structure: %s", series.name, made.status)
                self.release(series)

    def release(self, series: Series, reason: str = "") -> None:
        """Let its structure set go to each destination that does not have it."""
        with self._lock:
            if self.update(series, stage=Stage.SENDING, reason=reason):
                self._close_if_delivered(series.key)

    def add_receipt(self, series: Series, destination: str, uid: str, warning: str) -> None:
        """Note that a destination has a structure set, be it stale by now or not."""
        with self._lock:
            if latest := self._find(series.key):
                receipt = Receipt(uid=uid, at=now(), warning=warning)
                self._change(series.key, receipts=latest.receipts | {destination: receipt})
                remark = warning and f", but {warning}"
                _log.info("%s: stored by %s%s", series.name, destination, remark)
                self._close_if_delivered(series.key)

    def _close_if_delivered(self, key: str) -> None:
        series, destinations = self._series[key], map(str, self._config.send)
        if series.stage is not Stage.SENDING or not (made := series.made):
            return
        if made.is_delivered or all(map(series.has_reached, destinations)):
            made = made.model_copy(update={"is_delivered": True})
            stage = Stage.SENT if any(map(series.has_reached, series.receipts)) else Stage.DONE
            self._change(key, stage=stage, made=made)

    def purge(self, moment: datetime) -> None:
        """Delete the images of the series that were finished longer ago than the stated age."""
        finished = latest_first([each for each in self.listed() if each.stage.is_final])
        for place, series in enumerate(finished):
            is_old = (moment - series.changed).total_seconds() > self._config.keep_s
            with self._lock:
                if self._series[series.key] is not series:
                    continue
                if series.size_bytes and is_old:
                    self._delete_images(series)
                elif not series.size_bytes and place >= RECENT:
                    del self._series[series.key]

    def _delete_images(self, series: Series) -> None:
        """On Windows a file that is open stays, and is tried again the next time."""
        with suppress(OSError):
            self.folders.structure_set(series.key).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folders.images(series.key))
            self._senders.pop(series.key, None)
            self._note(series.key, size_bytes=0)
            _log.info("%s: its images are deleted from the spool", series.name)

    def _note(self, key: str, **changes: object) -> Series:
        """In memory alone."""
        self._series[key] = self._series[key].model_copy(update=changes)
        return self._series[key]

    def _save(self, key: str, **changes: object) -> Series:
        """On the disk first, or not at all."""
        series = self._series[key].model_copy(update={**changes, "changed": now()})
        self.folders.write(self.folders.record(key), series)
        self._series[key] = series
        return series

    def _change(self, key: str, **changes: object) -> Series:
        """A full disk must not stop the work that will empty it. A restart would repeat a step."""
        before = self._series[key]
        if "reason" in changes:
            reason = str(changes["reason"]).removeprefix(f"{self.folders.images(key)}: ")
            changes["reason"] = one_line(reason)
        try:
            series = self._save(key, **changes)
        except OSError as error:
            _log.warning("%s: its record cannot be written (%s)", before.name, error.strerror)
            series = self._note(key, **changes, changed=now())
        if (series.stage, series.reason) != (before.stage, before.reason):
            level = logging.WARNING if series.stage is Stage.FAILED else logging.INFO
            _log.log(
                level, "%s", ": ".join(filter(None, [series.name, series.stage, series.reason]))
            )
        return series


def latest_first(series: Sequence[Series]) -> list[Series]:
    """By their last change."""
    return sorted(series, key=lambda each: each.changed, reverse=True)


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _has_content(path: Path, content: bytes) -> bool:
    return _size(path) == len(content) and path.read_bytes() == content
