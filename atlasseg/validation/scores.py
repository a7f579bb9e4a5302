"""The scores of a validation."""

from dataclasses import asdict
from typing import Literal

from pydantic import BaseModel, ConfigDict

from atlasseg.contouring.atlases.contributions import Contributions
from atlasseg.contouring.results import OrganResult
from atlasseg.contouring.verdicts.judge import Contoured
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.differences import Differences, differences
from atlasseg.metrics.scores import Scores, dice, down_to_reference, score


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Scored(_Record):
    """One organ of one case under one recipe. `trimmed` is a tube down to the reference's end.

    `shift_mm` is from the reference's centroid to ours: to the left, posterior and superior.
    """

    case: str
    organ: str
    pipeline: str
    result: OrganResult
    whole: Scores
    trimmed: Scores | None = None
    differences: Differences | None = None
    reference_flaw: str = ""
    shift_mm: tuple[float, float, float] | None = None

    @property
    def main(self) -> Scores:
        """The scores that count: a tube's are those down to the end of its reference."""
        return self.trimmed or self.whole

    def row(self) -> dict[str, object]:
        """Its row of scores.csv."""
        trimmed = asdict(self.trimmed) if self.trimmed else {}
        return {
            **self.model_dump(include={"case", "organ", "pipeline"}),
            **asdict(self.whole),
            **{f"trimmed_{key}": trimmed.get(key) for key in _TRIMMED_COLUMNS},
            **self.result.model_dump(
                include={"status", "atlas_count", "agreement", "low_agreement", "similarity"}
            ),
            "reasons": "; ".join(self.result.reasons),
            "reference_flaw": self.reference_flaw,
            "corrected": self.result.corrected,
            **self.result.estimate_columns(),
            **dict(zip(_SHIFT_COLUMNS, self.shift_mm or [None] * 3, strict=True)),
        }


_SHIFT_COLUMNS = "shift_left_mm", "shift_posterior_mm", "shift_superior_mm"
_TRIMMED_COLUMNS = (
    "dice", "hausdorff_mm", "hd95_mm", "mean_surface_distance_mm", "surface_dice", "volume_cc",
)  # fmt: skip


class CaseScores(_Record):
    """One case under one recipe.

    On the curve against library size, `library_sizes` says how many of its atlases have each organ,
    and `by_size` gives the organ's Dice with fewer.
    """

    format_version: Literal[1] = 1
    case: str
    pipeline: str
    inputs_digest: str
    error: str = ""
    organs: tuple[Scored, ...]
    library_sizes: dict[str, int] = {}
    by_size: dict[int, dict[str, float]] = {}
    contributions: Contributions | None = None


def scored(contoured: Contoured, reference: Mask, case: str, pipeline: str, flaw: str) -> Scored:
    """Score a contour against its reference. `flaw` says what is wrong with the reference."""
    organ, mask = contoured.organ, contoured.mask
    main = _main(mask, reference, tube=organ.tube)
    return Scored(
        case=case,
        organ=organ.name,
        pipeline=pipeline,
        result=contoured.result,
        whole=score(mask, reference),
        trimmed=score(main, reference) if organ.tube else None,
        differences=differences(reference, mask, tube=organ.tube) if mask else None,
        reference_flaw=flaw,
        shift_mm=tuple(main.centre_mm() - reference.centre_mm()) if main else None,
    )


def main_dice(mask: Mask | None, reference: Mask, *, tube: bool) -> float:
    """The Dice of `Scored.main`, without the cost of the other scores."""
    main = _main(mask, reference, tube=tube)
    return dice(main, reference) if main else 0.0


def _main(mask: Mask | None, reference: Mask, *, tube: bool) -> Mask | None:
    """The part of a contour that counts, if any does."""
    main = down_to_reference(mask, reference) if mask and tube else mask
    return None if main is None or main.is_empty else main
