"""An MkDocs hook for links from a page to the source code, which the built manual does not hold."""

import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.pages import Page

_LINK_OUT_OF_DOCS = re.compile(r"\[([^\]]+)\]\((\.\./[^)]+)\)")


def on_page_markdown(markdown: str, *, page: Page, **_: object) -> str:
    """Keep only the words of each such link, and stop the build if its target is gone."""
    for _words, target in _LINK_OUT_OF_DOCS.findall(markdown):
        if not (Path(page.file.abs_src_path).parent / target).exists():
            raise PluginError(f"{page.file.src_uri} links to {target}, which does not exist")
    return _LINK_OUT_OF_DOCS.sub(r"\1", markdown)
