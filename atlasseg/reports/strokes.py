"""How an outline is drawn. The viewer, the still pictures and their legend all use these lines."""

from typing import NamedTuple

_DASHES = (3.5, 7.0)
# Of red, green and blue, as in ITU-R BT.601.
_LUMA = (0.299, 0.587, 0.114)
_DARK = 80


class Stroke(NamedTuple):
    """One pass of a round pen, in the page's pixels. With no dashes, the line is whole."""

    colour: str
    width: float
    dashes: tuple[float, ...] = ()


def strokes(colour: str, dashed: bool) -> tuple[Stroke, Stroke]:
    """A rim, so that the line shows on air and on bone, and then the line. `colour` is #rrggbb.

    Dashes are pale with a black rim, and so stand out even on a solid line of their own organ.
    """
    rgb = bytes.fromhex(colour.removeprefix("#"))
    if dashed:
        pale = bytes((part + 255) // 2 for part in rgb)
        return Stroke("#000000", 2.9, _DASHES), Stroke(f"#{pale.hex()}", 1.4, _DASHES)
    is_dark = sum(part * share for part, share in zip(rgb, _LUMA, strict=True)) < _DARK
    return Stroke("#ffffffb0" if is_dark else "#00000070", 3.2), Stroke(colour, 2.0)
