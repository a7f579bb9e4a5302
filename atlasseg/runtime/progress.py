"""How a workflow tells its caller what is going on."""

import logging
from collections.abc import Sequence

MAX_NOTICES = 10
_log = logging.getLogger(__name__)


class Progress:
    """Says nothing. A caller who wants to know overrides these."""

    def start(self, stage: str, total: int) -> None:
        """A stage of `total` steps begins."""

    def advance(self, stage: str, steps: int = 1) -> None:
        """Some steps of a stage are done."""

    def notice(self, text: str) -> None:
        """Something that the user should know."""


SILENT = Progress()


def notice_first(progress: Progress, notices: Sequence[str]) -> None:
    """Show the first few of a list that grows with the input, and log the rest."""
    for text in notices[:MAX_NOTICES]:
        progress.notice(text)
    if rest := notices[MAX_NOTICES:]:
        for text in rest:
            _log.info("%s", text)
        progress.notice(f"And {len(rest)} more, which are in the log")
