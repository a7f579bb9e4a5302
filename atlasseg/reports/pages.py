"""Fills the HTML templates. Every value is escaped, so users' text stays text."""

import re
from datetime import datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from atlasseg import __version__
from atlasseg.reports.strokes import strokes
from atlasseg.runtime.text import as_text

_DATE = re.compile(rb'<p id="dated".*?</p>')


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["strokes"] = strokes
    return environment


def render(template: str, **values: object) -> str:
    """Fill in one of the HTML templates. Each page says when it was written, in local time."""
    page = _environment().get_template(template)
    return as_text(page.render(version=__version__, dated=datetime.now().astimezone(), **values))


def undated(content: bytes) -> bytes:
    """A page without the time of its writing, so that two runs' pages can be compared."""
    return _DATE.sub(b"", content)
