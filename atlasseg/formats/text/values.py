"""Values that several tables of a site file have."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator


def _colour(value: object) -> str:
    if isinstance(value, list) and len(value) == 3 and all(part in range(256) for part in value):
        return "#" + bytes(map(int, value)).hex()
    if isinstance(value, str) and re.fullmatch(r"#?[0-9a-fA-F]{6}", value.strip()):
        return "#" + value.strip().removeprefix("#").lower()
    raise ValueError(f'must be a colour such as "#ff8800" or [255, 136, 0], got {value!r}')


def _roi_name(name: str) -> str:
    # The RTSTRUCT keeps the CT's character set, whichever that is, and ASCII is in all of them.
    if not re.fullmatch(r"[ -\[\]-~]{1,64}", name.strip()):
        raise ValueError(f"must be 1 to 64 ASCII characters with no backslash, got {name!r}")
    return name.strip()


Colour = Annotated[str, BeforeValidator(_colour)]
RoiName = Annotated[str, AfterValidator(_roi_name)]
