"""The stages of the search, from the whole image to its finest detail."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    """Lengths are in the pixels of a frame in which the mean shape is `frame` pixels across.

    Its forests learn from patches within `displacement` of the landmark, whose features lie within
    `reach` of their middle. Each radiograph gives `views` jittered views of them.
    """

    frame: int
    reach: int
    displacement: int
    views: int
    trees: int
    iterations: int = 1


@dataclass(frozen=True)
class Plan:
    """One forest detects the skull. Each stage after that has a forest for each landmark."""

    detection: Stage
    stages: tuple[Stage, ...]


PLAN = Plan(
    detection=Stage(frame=36, reach=12, displacement=12, views=8, trees=6),
    stages=(
        Stage(frame=110, reach=24, displacement=14, views=4, trees=8, iterations=10),
        Stage(frame=300, reach=36, displacement=16, views=4, trees=10),
        Stage(frame=700, reach=48, displacement=18, views=6, trees=16),
    ),
)
