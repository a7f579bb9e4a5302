"""What the node has to say of itself, in the log and on its page."""

import logging
import threading
from datetime import datetime

from atlasseg.runtime.text import as_text

_MAX_REFUSALS = 20
_MAX_LINE = 600
_log = logging.getLogger(__name__)


def one_line(text: object, most: int = _MAX_LINE) -> str:
    """Received text, such that it can forge no line of a log and steer no terminal."""
    whole = as_text(text)
    shown = "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in whole[:most])
    return shown + "..." * (len(whole) > most)


class Board:
    """The faults that stand, and the latest refusals. One that recurs is logged once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._faults: dict[str, str] = {}
        self._refusals: dict[str, datetime] = {}
        self.is_ready = False

    def set_fault(self, part: str, fault: str) -> None:
        """Say what keeps a part of the node from working. Empty if nothing does."""
        fault = one_line(fault)
        with self._lock:
            before = self._faults.get(part, "")
            self._faults[part] = fault
        if fault and fault != before:
            _log.warning("%s: %s", part, fault)
        elif before and not fault:
            _log.info("%s: works again", part)

    def refuse(self, what: str) -> None:
        """Note a call or an object that was turned away."""
        what = one_line(what)
        with self._lock:
            is_new = self._refusals.pop(what, None) is None
            self._refusals[what] = datetime.now().astimezone()
            if len(self._refusals) > _MAX_REFUSALS:
                del self._refusals[next(iter(self._refusals))]
        if is_new:
            _log.warning("Refused %s", what)

    @property
    def faults(self) -> dict[str, str]:
        """By the part that has them."""
        with self._lock:
            return {part: fault for part, fault in self._faults.items() if fault}

    @property
    def refusals(self) -> list[tuple[str, datetime]]:
        """Each with the time when it last happened, the latest first."""
        with self._lock:
            return list(reversed(self._refusals.items()))
