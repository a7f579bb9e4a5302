"""Text from file names, which need not be in any one encoding."""

import re

# Python keeps each byte of a name that is not UTF-8 as one of these.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def as_text(value: object) -> str:
    """Text that can be written anywhere. Stray bytes are read as Windows would have meant them."""
    mended = _STRAY_BYTE.sub(_in_code_page, str(value))
    return mended.encode(errors="replace").decode()


def _in_code_page(stray: re.Match[str]) -> str:
    return stray[0].encode(errors="surrogateescape").decode("cp1252", errors="replace")
