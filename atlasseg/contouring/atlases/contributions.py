"""What a validation keeps of the atlases' contributions to one target."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, ConfigDict

from atlasseg.contouring.atlases.library import Library
from atlasseg.contouring.verdicts.judge import Contoured

_DIGEST_DIGITS = 16


class Contributions(BaseModel):
    """`gains` is the Dice that the vote loses without each contour that was used.

    It is by the target's organ, the contour's own organ, which may be the other side, and the
    atlas. `atlases` says what the whole library held.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    atlases: dict[str, str]
    gains: dict[str, dict[str, dict[str, float]]]

    @classmethod
    def of(cls, organs: Iterable[Contoured], library: Library) -> Self:
        """From the organs of one target, as they were contoured with their references."""
        gains = {each.organ.name: dict(each.gains) for each in organs if each.gains}
        return cls(atlases=atlas_digests(library), gains=gains)


def atlas_digests(library: Library) -> dict[str, str]:
    """Of each usable atlas's scan and contours, wherever it lies and however it was prepared."""
    return {name: library.entries[name].digest[:_DIGEST_DIGITS] for name in library.atlases}
