"""An upper limit on an organ's dose, and whether a contour keeps it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from atlasseg.imaging.margins.margin import Margin

# Every command reads the site file, and few need the arithmetic.
if TYPE_CHECKING:
    from atlasseg.metrics.dose.histogram import Histogram

Verdict: TypeAlias = Literal["met", "exceeded", "unknown"]
Unit: TypeAlias = Literal["Gy", "%", "cc"]
# A limit on so small a volume stands for one on the maximum, which a smaller organ must keep.
_POINT_CC = 0.1


@dataclass(frozen=True)
class Constraint:
    """`kind` D is the dose to the hottest `amount` in `amount_unit`, and V the volume that gets it.

    A value that equals the limit meets it, unless it `is_strict`. A limit on a `derived` structure
    goes with the organ that it is made from, and has a `margin` if that is all that makes it.
    """

    organ: str
    kind: Literal["mean", "max", "D", "V"]
    limit: float
    unit: Unit = "Gy"
    amount: float = 0.0
    amount_unit: Unit = "%"
    is_strict: bool = False
    derived: str = ""
    margin: Margin | None = None

    def __str__(self) -> str:
        amount = f"{self.amount:g}{self.amount_unit}" if self.kind in ("D", "V") else ""
        limit = f"{self.limit:g} {self.unit}".replace(" %", "%")
        sign = "<" if self.is_strict else "<="
        return f"{self.derived} {self.kind}{amount} {sign} {limit}".lstrip()

    def value_in(self, found: "Histogram") -> float:
        """In the limit's unit. It is a lower bound if the dose's grid does not cover the organ."""
        if self.kind == "V":
            return found.cc_with(self.amount) * (100 / found.volume_cc if self.unit == "%" else 1)
        if self.kind == "D":
            cc = self.amount * (found.volume_cc / 100 if self.amount_unit == "%" else 1)
            if self.amount_unit == "cc" and found.volume_cc < cc <= _POINT_CC:
                return found.max_gy
            is_unseen = found.covered_share < 1 and cc > found.cc_above[0]
            return 0.0 if is_unseen else found.gy_to(cc)
        return found.mean_gy if self.kind == "mean" else found.max_gy

    def verdict_on(self, found: "Histogram") -> Verdict:
        """A part of an organ can exceed a limit for the whole, but cannot meet it."""
        value = round(self.value_in(found), 4)
        if value > self.limit or (self.is_strict and value == self.limit):
            return "exceeded"
        return "met" if found.covered_share == 1 else "unknown"
