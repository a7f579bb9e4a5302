"""The `serve` command."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from atlasseg.cli.terminal import say


class _Events(logging.Handler):
    """Shows what the node does. Its warnings go to standard error, like any command's."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.INFO:
            say(record.getMessage())


_EVENTS = _Events()


def serve(
    config: Annotated[
        Path, typer.Option("--config", metavar="FILE", help="The node's settings, as TOML.")
    ],
) -> None:
    """Run a DICOM node that contours each CT it is sent, until Ctrl-C."""
    from atlasseg.node.serve import serve

    logging.getLogger("atlasseg.node").addHandler(_EVENTS)
    serve(config)
