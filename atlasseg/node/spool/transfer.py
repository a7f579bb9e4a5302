"""One sender's run of objects: an association, or the new files of one watched folder."""

import time

from atlasseg.node.spool.arrival import Arrival
from atlasseg.node.spool.queue import Spool


class Transfer:
    """Tells the spool which series the sender has finished. One that breaks off says nothing.

    `stored_at` is the monotonic time of its latest object.
    """

    def __init__(self, spool: Spool, caller: str, *, interleaves: bool = False) -> None:
        self._spool, self._caller, self._interleaves = spool, caller, interleaves
        self._began_at: dict[str, float] = {}
        self._open: set[str] = set()
        self._refused: set[tuple[str, str]] = set()
        self.stored_at = time.monotonic()

    def store(self, arrival: Arrival) -> None:
        """Raises `RefusedError` unless the object is on the disk."""
        key = arrival.series_key
        if key not in self._open:
            self._interleaves |= key in self._began_at
            # A sender that takes its series in turn is done with one when it begins the next.
            if not self._interleaves:
                self.finish()
            self._began_at.setdefault(key, time.monotonic())
            self._open |= self._began_at.keys() if self._interleaves else {key}
        self._refused.add((key, arrival.file_name))
        self._spool.store(arrival, self._caller, self)
        self._refused.remove((key, arrival.file_name))
        self.stored_at = time.monotonic()

    def finish(self) -> None:
        """The sender has no more for now. A series of which something was refused stays open."""
        for key in self._open - {key for key, _ in self._refused}:
            self._spool.finish(key, self, self._began_at[key])
        self._open.clear()
