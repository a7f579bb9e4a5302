"""What the method needs of whatever runs its steps, and the runner that needs no cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from atlasseg.runtime.errors import InputError

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)


class Pending(ABC, Generic[_T_co]):
    """A value that a runner has made, or will make."""

    @property
    @abstractmethod
    def is_done(self) -> bool:
        """Whether `result` would answer with no more work."""

    @abstractmethod
    def result(self) -> _T_co:
        """Wait for the value, or raise what its step raised."""


class Portable(Pending[_T_co]):
    """A value that any process gets for itself, if it sees the files. Only this handle travels."""

    @property
    def is_done(self) -> bool:
        """No step has to run."""
        return True


class Runner(ABC):
    """Takes calls of plain functions, and gives a `Pending` for each."""

    @property
    @abstractmethod
    def worker_count(self) -> int:
        """How many steps can run at once."""

    @abstractmethod
    def run(self, function: Callable[..., _T], *arguments: object, rank: int = 0) -> Pending[_T]:
        """A `Pending` among the arguments, or in a list there, arrives as its value.

        Of two steps that are ready, the one with the lower rank goes first.
        """

    @abstractmethod
    def send(self, value: _T, rank: int = 0) -> Pending[_T]:
        """Put a value where the steps run."""

    @abstractmethod
    def read(self, function: Callable[..., _T], *arguments: object) -> Pending[_T]:
        """Run a function that opens the user's files wherever they can be seen."""

    @abstractmethod
    def as_done(self, pending: Iterable[Pending[object]]) -> Iterator[object]:
        """Yields once for each value, as it becomes ready or fails."""


@dataclass(eq=False)
class Shelf:
    """Holds what is prepared from a library. This one does so only while its values are in use."""

    runner: Runner

    def keep(self, function: Callable[..., _T], *arguments: object) -> Pending[_T]:
        """As `keep_each`, for one value."""
        return self.keep_each(function, {"": arguments})[""]

    def keep_each(
        self, function: Callable[..., _T], calls: Mapping[str, tuple[object, ...]], stage: str = ""
    ) -> dict[str, Pending[_T]]:
        """What a function makes of each set of arguments, whose `repr` must say all of them.

        If it takes a while, its progress is shown as `stage`.
        """
        return {name: self.runner.run(function, *arguments) for name, arguments in calls.items()}

    def tidy(self) -> None:
        """Call once all that a run needs has been asked for."""


class InProcess(Runner):
    """Runs each step in the calling thread, when its value is first needed."""

    @property
    def worker_count(self) -> int:
        """The caller is the only worker."""
        return 1

    def run(self, function: Callable[..., _T], *arguments: object, rank: int = 0) -> Pending[_T]:
        """Nothing runs yet."""
        return _Deferred(lambda: function(*map(value_of, arguments)))

    def send(self, value: _T, rank: int = 0) -> Pending[_T]:
        """The value is here already."""
        return _Deferred(lambda: value)

    def read(self, function: Callable[..., _T], *arguments: object) -> Pending[_T]:
        """Every file can be seen from here."""
        return self.run(function, *arguments)

    def as_done(self, pending: Iterable[Pending[object]]) -> Iterator[object]:
        """In the order given. A fault is raised when the value is asked for."""
        for each in pending:
            with suppress(Exception):
                each.result()
            yield each


class _Deferred(Pending[_T]):
    def __init__(self, step: Callable[[], _T]) -> None:
        self._step: Callable[[], _T] | None = step
        self._error: InputError | None = None

    @property
    def is_done(self) -> bool:
        return self._step is None

    def result(self) -> _T:
        if self._step:
            try:
                self._value = self._step()
            except InputError as error:
                self._error = error
            # This frees the step's arguments.
            self._step = None
        if self._error:
            raise self._error
        return self._value


def value_of(argument: object) -> object:
    """An argument as a step gets it."""
    if isinstance(argument, list):
        return [value_of(element) for element in argument]
    return argument.result() if isinstance(argument, Pending) else argument
