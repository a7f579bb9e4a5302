"""All that a validation says on tending its library."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from atlasseg.contouring.atlases.library import Library
from atlasseg.formats.text.tables import write_csv
from atlasseg.workflows.tending.forecast import Forecast, forecasts
from atlasseg.workflows.tending.ranking import Standing, ranking
from atlasseg.workflows.tending.targets import Validation

TABLES = RANKING, FORECAST = "ranking.csv", "forecast.csv"
_DECIMALS = 5


@dataclass(frozen=True)
class Tending:
    """`rankings` are by recipe and then by organ. The `forecasts` are for the first recipe."""

    rankings: Mapping[str, Mapping[str, Sequence[Standing]]]
    forecasts: tuple[Forecast, ...]
    notes: tuple[str, ...]


def tending(validation: Validation, library: Library, asked: Collection[str]) -> Tending:
    """Of the `asked` organs, or of all. Raises `InputError` for another library's validation."""
    validation.check_is_of(library)
    notes = list(validation.notes)
    rankings = {name: ranking(each, library, asked) for name, each in validation.targets.items()}
    if not rankings:
        return Tending({}, (), tuple(notes))
    first = next(iter(rankings))
    scored = {organ for each in validation.targets[first] for organ in each.counted}
    if lacking := sorted(set(asked or scored & library.organs) - rankings[first].keys()):
        notes.append(
            f"There is no ranking for {', '.join(lacking)}: it takes a validated target with "
            "the organ, contoured from two atlases or more."
        )
    ahead = forecasts(validation.targets[first], library, asked, validation.selects)
    return Tending(rankings if any(rankings.values()) else {}, tuple(ahead), tuple(notes))


def write_tables(folder: Path, found: Tending) -> None:
    """Write ranking.csv and forecast.csv, if there is anything to put in them."""
    if found.rankings:
        columns = ["pipeline", "organ", *(field.name for field in fields(Standing))]
        write_csv(folder / RANKING, columns, _rows(found))
        columns = [field.name for field in fields(Forecast)]
        write_csv(folder / FORECAST, columns, map(asdict, found.forecasts))


def _rows(found: Tending) -> Iterator[dict[str, object]]:
    for recipe, by_organ in found.rankings.items():
        for organ, standings in by_organ.items():
            for each in map(asdict, standings):
                rounded = {k: round(v, _DECIMALS) for k, v in each.items() if isinstance(v, float)}
                yield {"pipeline": recipe, "organ": organ} | each | rounded
