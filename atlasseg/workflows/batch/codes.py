"""The codes by which a case's results name atlases, whose own names may be patients'."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from atlasseg.formats.dicom.files import walk
from atlasseg.formats.sources import Source
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.errors import InputError

_DIGITS = 8


def codes(digests: Mapping[str, str]) -> dict[str, str]:
    """Each atlas's code, from its scan's digest. Copies of one scan are numbered."""
    seen: Counter[str] = Counter()
    found = {}
    for name, digest in digests.items():
        code = f"atlas-{digest[:_DIGITS]}"
        seen[code] += 1
        found[name] = code if seen[code] == 1 else f"{code}-{seen[code]}"
    return found


def unread_digest(source: Source) -> str:
    """For an atlas with no readable scan. The sizes keep a name from being guessed by its code."""
    sizes: list[int] = []
    with suppress(InputError, OSError):
        for paths in walk(source.path):
            sizes += [path.lstat().st_size for path in paths]
    return joint_digest(source.name, sizes)
