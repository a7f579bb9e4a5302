"""Keeps the workers busy with the next cases while this one is finished, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_Started = TypeVar("_Started")
_Finished = TypeVar("_Finished")


def finish_in_order(
    started: Iterable[_Started], finish: Callable[[_Started], _Finished], ahead: Callable[[], int]
) -> Iterator[_Finished]:
    """Finish each item once `ahead()` later ones have been started.

    `started` must be lazy: taking an item from it is what starts the item. `ahead` is asked anew
    each time, since workers come and go.
    """
    queue: deque[_Started] = deque()
    for item in started:
        queue.append(item)
        while len(queue) > ahead():
            yield finish(queue.popleft())
    while queue:
        yield finish(queue.popleft())
