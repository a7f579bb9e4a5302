"""How far a margin reaches in each of the patient's directions."""

from typing import NamedTuple, Self


class Margin(NamedTuple):
    """In millimetres, outwards. A negative one moves that side inwards.

    The directions come in pairs along the world's axes, the negative end first.
    """

    right: float = 0.0
    left: float = 0.0
    anterior: float = 0.0
    posterior: float = 0.0
    inferior: float = 0.0
    superior: float = 0.0

    @classmethod
    def even(cls, mm: float) -> Self:
        """The same in every direction."""
        return cls(*[mm] * 6)

    def __str__(self) -> str:
        if len(set(self)) == 1:
            return f"{self.left:g} mm"
        return ", ".join(f"{mm:g} mm {way}" for way, mm in self._asdict().items() if mm)
