"""The page in the output folder that lists what is waiting, done, sent and failed."""

import math
import time
from pathlib import Path

from atlasseg.node.board import Board
from atlasseg.node.config import Config
from atlasseg.node.spool.queue import RECENT, Spool, latest_first
from atlasseg.node.spool.records import Stage, now
from atlasseg.reports.pages import render
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_file

# It is written this often even if nothing changes, so that its age shows a dead node.
_HEARTBEAT_S = 30
_LEAST_S = 1.0
_MARK = b'id="atlasseg-node"'


class Page:
    """It needs no server: a browser opens it from the folder, and reloads it by itself."""

    def __init__(self, spool: Spool, config: Config, board: Board) -> None:
        self._spool, self._config, self._board = spool, config, board
        self.path = config.out / "index.html"
        self._written_at, self._shown = -math.inf, dict[str, object]()

    def refresh(self) -> None:
        """Write it if that is due. A page that cannot be written stops nothing."""
        age_s = time.monotonic() - self._written_at
        if age_s > _HEARTBEAT_S or (age_s > _LEAST_S and self._values() != self._shown):
            self.try_write(is_running=True)

    def try_write(self, *, is_running: bool) -> None:
        """Write it now, or log why not."""
        try:
            self.write(is_running=is_running)
            self._board.set_fault("The page", "")
        except InputError as error:
            self._board.set_fault("The page", str(error))

    def write(self, *, is_running: bool) -> None:
        """Raises `InputError` if it cannot be written, or if a file of the user's has its name."""
        self._written_at, self._shown = time.monotonic(), self._values()
        moment = {"written": now(), "heartbeat_s": _HEARTBEAT_S, "is_running": is_running}
        with output_file(self.path, _is_ours) as file:
            file.write(render("node.html", **self._shown, **moment).encode())

    def _values(self) -> dict[str, object]:
        every = self._spool.listed()
        finished = latest_first([each for each in every if each.stage.is_final])
        groups = {
            "Under way": [each for each in every if not each.stage.is_final],
            "Failed": [each for each in finished if each.stage is Stage.FAILED][:RECENT],
            "Finished": [e for e in finished if e.stage in (Stage.SENT, Stage.DONE)][:RECENT],
            "Passed over": [each for each in finished if each.stage is Stage.PASSED_OVER][:RECENT],
        }
        return {
            "config": self._config,
            "groups": groups,
            "is_ready": self._board.is_ready,
            "faults": self._board.faults,
            "refusals": self._board.refusals,
        }


def _is_ours(path: Path) -> bool:
    return _MARK in path.read_bytes()
