"""Tells one build from another, even under one version number."""

import hashlib
from functools import cache
from pathlib import Path

import atlasseg

_SOURCE = (".py", ".toml", ".html", ".js")


@cache
def build() -> str:
    """The version, and a digest of the package's own files."""
    digest = hashlib.sha256()
    files = (p for p in Path(atlasseg.__file__).parent.rglob("*") if p.suffix in _SOURCE)
    for path in sorted(files, key=Path.as_posix):
        digest.update(path.read_text(encoding="utf-8").encode())
    return f"{atlasseg.__version__}+{digest.hexdigest()[:12]}"
