"""The `serve` command."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer


def serve(
    config: Annotated[
        Path, typer.Option("--config", metavar="FILE", help="The node's settings, as TOML.")
    ],
) -> None:
    """Run a DICOM node that contours each CT it is sent, until Ctrl-C."""
    from atlasseg.node.serve import serve

    # Warnings go to standard error, as with any command.
    log, events = logging.getLogger("atlasseg.node"), logging.StreamHandler(sys.stdout)
    events.addFilter(lambda record: record.levelno == logging.INFO)
    log.addHandler(events)
    try:
        serve(config)
    finally:
        log.removeHandler(events)
