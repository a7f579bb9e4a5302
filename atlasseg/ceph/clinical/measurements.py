"""The eight clinical measurements on the standard 19 landmarks, and their classes."""

import cmath
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from atlasseg.ceph.clinical.layout import SCHEMATIC_MM, schematic_pose
from atlasseg.ceph.engine.pose import Points
from atlasseg.ceph.engine.shape import span
from atlasseg.imaging.arrays import Bools

# The landmarks by their numbers from 1, with x to the front of the face and y down.
_At: TypeAlias = Mapping[int, complex]
# So that a value on a class's bound is not put beside it by the last bit of a float.
_DECIMALS = 9
# A face's size over the schematic's: from a small child to a magnified adult, and past all belief.
_USUAL_SIZES, _POSSIBLE_SIZES = (0.55, 1.4), (0.4, 2.2)


def _turn(first: complex, second: complex) -> float:
    """The signed angle from one direction to another, in degrees."""
    return math.degrees(cmath.phase(second / first)) if second else math.nan


def _sna(at: _At) -> float:
    return abs(_turn(at[1] - at[2], at[5] - at[2]))


def _snb(at: _At) -> float:
    return abs(_turn(at[1] - at[2], at[6] - at[2]))


def _palatal(at: _At) -> float:
    return _turn(at[3] - at[4], at[18] - at[17])


def _odi(at: _At) -> float:
    return abs(_turn(at[10] - at[8], at[5] - at[6])) + _palatal(at)


def _apdi(at: _At) -> float:
    facial = at[7] - at[2]
    return abs(_turn(at[4] - at[3], facial)) - _turn(facial, at[6] - at[5]) + _palatal(at)


def _overjet(at: _At) -> float:
    return abs(at[12] - at[11]) * (-1 if at[12].real < at[11].real else 1)


@dataclass(frozen=True, eq=False)
class Measure:
    """Class 1 is the `normal` range, bounds included. `below` and `above` are those beside it."""

    name: str
    unit: str
    definition: str
    formula: Callable[[_At], float]
    normal: tuple[float, float]
    below: int
    above: int
    words: Mapping[int, str]

    def shown(self, value: float | None) -> str:
        """The value with its unit, as it is printed. Empty if there is none."""
        forms = {"degrees": "{:.1f}°", "mm": "{:.1f} mm", "ratio": "{:.3f}"}
        return "" if value is None else forms[self.unit].format(value)

    def classify(self, value: float) -> int:
        """The number of the value's class. 1 is the normal one."""
        low, high = self.normal
        value = round(value, _DECIMALS)
        if self.name == "MW" and 0 <= value < low:
            return 5 if value else 2
        return self.below if value < low else self.above if value > high else 1


MEASURES = (
    Measure(
        "ANB", "degrees", "SNA less SNB",
        lambda at: _sna(at) - _snb(at), (3.2, 5.7), 3, 2,
        {1: "skeletal class I", 2: "skeletal class II", 3: "skeletal class III"},
    ),
    Measure(
        "SNB", "degrees", "The angle at nasion between sella and supramentale",
        _snb, (74.6, 78.7), 2, 3,
        {1: "normal mandible", 2: "retrognathic mandible", 3: "prognathic mandible"},
    ),
    Measure(
        "SNA", "degrees", "The angle at nasion between sella and subspinale",
        _sna, (79.4, 83.2), 3, 2,
        {1: "normal maxilla", 2: "prognathic maxilla", 3: "retrognathic maxilla"},
    ),
    Measure(
        "ODI", "degrees",
        "The A-B plane to the menton-gonion line, plus the palatal plane to the Frankfort plane",
        _odi, (68.4, 80.5), 3, 2,
        {1: "normal overbite", 2: "deep bite tendency", 3: "open bite tendency"},
    ),
    Measure(
        "APDI", "degrees",
        "The facial plane to the Frankfort plane, plus the A-B plane to the facial plane, plus the "
        "palatal plane to the Frankfort plane",
        _apdi, (77.6, 85.2), 2, 3,
        {1: "normal jaw relation", 2: "class II tendency", 3: "class III tendency"},
    ),
    Measure(
        "FHI", "ratio", "Sella to gonion, over nasion to menton",
        lambda at: abs(at[1] - at[10]) / abs(at[2] - at[8]), (0.65, 0.75), 3, 2,
        {1: "normal face height", 2: "short face tendency", 3: "long face tendency"},
    ),
    Measure(
        "FMA", "degrees",
        "The gonion-gnathion line to the sella-nasion line (not to the Frankfort plane)",
        lambda at: abs(_turn(at[2] - at[1], at[9] - at[10])), (26.8, 31.4), 3, 2,
        {1: "normal mandibular angle", 2: "high mandibular angle", 3: "low mandibular angle"},
    ),
    Measure(
        "MW", "mm",
        "Between the incisor tips, negative where the lower is in front (not the Wits appraisal)",
        _overjet, (2.0, 4.5), 3, 4,
        {1: "normal overjet", 2: "edge to edge", 3: "anterior crossbite", 4: "large overjet",
         5: "small overjet"},
    ),
)  # fmt: skip


@dataclass(frozen=True)
class Measurement:
    """With no `value` there is no class, and `meaning` says why it is withheld."""

    name: str
    value: float | None
    class_number: int | None
    meaning: str
    doubt: str = ""

    @classmethod
    def withheld(cls, name: str, reason: str) -> "Measurement":
        """A measurement with no value and no class, whose meaning gives the reason."""
        return cls(name, None, None, f"withheld: {reason}")


def measure_all(
    points: Points, unit_mm: float | None, doubtful: Bools | bool = False
) -> list[Measurement]:
    """`points` are the standard landmarks, in square units of `unit_mm`; NaN where not found."""
    pose = schematic_pose(points)
    forward = (-points.conj() if pose.mirrored else points) * (unit_mm or 1)
    sure = np.where(doubtful, math.nan, forward)
    found = [_measured(each, forward, sure) for each in MEASURES]
    size = abs(pose.turn) * unit_mm if unit_mm else None
    return [_sized(f, size) if m.unit == "mm" else f for m, f in zip(MEASURES, found, strict=True)]


def _measured(measure: Measure, points: Points, sure: Points) -> Measurement:
    if math.isnan(value := _value(measure, points)):
        return Measurement.withheld(measure.name, "it lacks a landmark, or two of them coincide")
    number = measure.classify(value)
    doubt = "rests on a doubtful landmark" if math.isnan(_value(measure, sure)) else ""
    return Measurement(measure.name, value, number, measure.words[number], doubt)


def _value(measure: Measure, points: Points) -> float:
    try:
        return measure.formula(dict(enumerate(points.tolist(), start=1)))
    except ZeroDivisionError:
        return math.nan


def _sized(length: Measurement, size: float | None) -> Measurement:
    """A length is as good as the pixel size, which the size of the face puts to the test."""
    if size is None:
        return Measurement.withheld(length.name, "the pixel size is not known")
    odd = f"the pixel size makes the face {size * span(SCHEMATIC_MM):.0f} mm high"
    if not _POSSIBLE_SIZES[0] <= size <= _POSSIBLE_SIZES[1]:
        return replace(Measurement.withheld(length.name, odd), doubt=odd)
    return length if _USUAL_SIZES[0] <= size <= _USUAL_SIZES[1] else replace(length, doubt=odd)
