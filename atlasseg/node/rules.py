"""Rules on a series' tags, which choose how it is contoured or pass it over."""

from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.multival import MultiValue

from atlasseg.formats.dicom.ct.planes import Plane, decimals, frame_value
from atlasseg.formats.text.recipes import built_in_recipes
from atlasseg.node.values import AeTitle, Place, folder_of
from atlasseg.runtime.settings import Settings


class Method(Settings):
    """How a series is contoured. With no `organs`, all that the library has."""

    atlases: tuple[Place, ...] = ()
    recipe: str = "default"
    organs: tuple[str, ...] = ()
    site: Place | None = None

    @field_validator("recipe")
    @classmethod
    def _beside_the_file(cls, name: str, info: ValidationInfo) -> str:
        return name if name in built_in_recipes() else str(folder_of(info) / name)


class Condition(Settings):
    """On one tag: some pattern fits its text, or it is a number from `min` to `max`."""

    patterns: tuple[str, ...] = ()
    min: float | None = None
    max: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, given: object) -> object:
        if given and isinstance(given, str | list):
            return {"patterns": [given] if isinstance(given, str) else given}
        if given == "":
            return {"patterns": [""]}
        if type(given) in (int, float):
            return {"min": given, "max": given}
        if given and isinstance(given, dict):
            return given
        raise ValueError(f"must be text, a list of texts, a number or a range, got {given!r}")

    def holds(self, value: object) -> bool:
        """Of a tag with several values, one is enough. An absent tag is empty text."""
        if not self.patterns:
            return any(map(self._is_in_range, decimals(value)))
        parts = list(value) if isinstance(value, MultiValue) else ["" if value is None else value]
        texts = [str(part).strip().casefold() for part in parts]
        # As in a DICOM query, only * and ? are wild.
        patterns = [pattern.casefold().replace("[", "[[]") for pattern in self.patterns]
        return any(fnmatchcase(text, p) for text in (*texts, "\\".join(texts)) for p in patterns)

    def _is_in_range(self, text: str) -> bool:
        try:
            number = float(text)
        except ValueError:
            return False
        return (self.min is None or number >= self.min) and (self.max is None or number <= self.max)


class Rule(Method):
    """It applies if all its conditions hold. `skip` is the reason for passing a series over."""

    match: dict[str, Condition] = Field(default_factory=dict)
    caller: AeTitle | None = None
    skip: Annotated[str, Field(min_length=1)] | None = None

    @field_validator("match")
    @classmethod
    def _known_tags(cls, match: dict[str, Condition]) -> dict[str, Condition]:
        for keyword in match:
            if not keyword or tag_for_keyword(keyword) is None or dictionary_VR(keyword) == "SQ":
                raise ValueError(
                    f"{keyword!r} is not the keyword of a plain DICOM tag, as SeriesDescription is"
                )
        return match

    @model_validator(mode="after")
    def _skips_or_contours(self) -> Self:
        if self.skip and self.changes:
            raise ValueError(f"has skip, so it cannot have {' or '.join(self.changes)}")
        return self

    @property
    def changes(self) -> dict[str, object]:
        """What it sets of the method."""
        return {k: getattr(self, k) for k in Method.model_fields if k in self.model_fields_set}

    def applies(self, plane: Plane, caller: str) -> bool:
        """To the series that this slice stands for."""
        is_caller = self.caller in (None, caller)
        return is_caller and all(c.holds(frame_value(plane, k)) for k, c in self.match.items())
