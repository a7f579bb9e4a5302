"""Fills the HTML templates. Every value is escaped, so users' text stays text."""

from datetime import datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from atlasseg import __version__
from atlasseg.runtime.text import as_text


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: object) -> str:
    """Fill in one of the HTML templates. Each page says when it was written, in local time."""
    page = _environment().get_template(template)
    return as_text(page.render(version=__version__, dated=datetime.now().astimezone(), **values))
