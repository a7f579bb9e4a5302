"""What `audit` prints on tending a library."""

from collections.abc import Mapping, Sequence

from atlasseg.cli.printing import print_table
from atlasseg.cli.terminal import say, warn
from atlasseg.workflows.audit import Audit
from atlasseg.workflows.tending.ranking import Standing


def print_tending(audit: Audit) -> None:
    """The shortages, and from a validation the ends of its first recipe's ranking."""
    if audit.shortages:
        say("\nToo few atlases")
    alike: dict[tuple[int, int, str], list[str]] = {}
    for each in audit.shortages:
        alike.setdefault((each.count, each.more, each.loss), []).append(each.organ or "The library")
    for (count, more, loss), organs in alike.items():
        say(f"  {', '.join(organs)}: has {count} and needs {more} more. Until then, {loss}")
    if not (found := audit.tending):
        return
    if found.rankings:
        recipe, by_organ = next(iter(found.rankings.items()))
        _print_ranking(recipe, by_organ)
        say("\nHow many more cases would help")
    for ahead in found.forecasts:
        say(f"  {ahead.organ} has {ahead.atlases}. {ahead.advice}")
    if others := list(found.rankings)[1:]:
        say(f"\nThe report and ranking.csv also rank the atlases for {', '.join(others)}.")
    for note in found.notes:
        warn(f"Note: {note}")


def _print_ranking(recipe: str, by_organ: Mapping[str, Sequence[Standing]]) -> None:
    say(f"\nWhat each atlas adds to Dice, with the recipe {recipe}")
    rows = (
        (organ, _short(each[0]), _short(each[-1]), _harmful(each))
        for organ, each in by_organ.items()
    )
    print_table(("Organ", "Adds most", "Adds least", "Shown to be harmful"), rows)


def _short(standing: Standing) -> str:
    return f"{standing.atlas} {standing.gain:+z.4f}"


def _harmful(standings: Sequence[Standing]) -> str:
    return ", ".join(each.atlas for each in standings if each.verdict == "harmful") or "none"
