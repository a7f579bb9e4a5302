"""The contoured patients that lend their organs."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from atlasseg.api.cases import Case, OnGrid, as_structures, case_at, full_path, without_stack
from atlasseg.api.checks import check_ct
from atlasseg.contouring.atlases import library as prepared
from atlasseg.contouring.atlases.atlas import Patient, make_atlas
from atlasseg.contouring.session import Session
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.sources import Source, find_cases
from atlasseg.formats.text.site import read_site
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.paths import AnyPath
from atlasseg.runtime.progress import Progress
from atlasseg.runtime.scheduling import InProcess, Runner, Shelf
from atlasseg.workflows.batch.atlases import announce, check_each_lends, load_library
from atlasseg.workflows.batch.learning import learned

if TYPE_CHECKING:
    from distributed import Client

_log = logging.getLogger(__name__)


class Library:
    """Atlases, from folders with `Library.open`, or from cases in memory.

    `library[0]` and `library["name"]` give an atlas as a `Case`. The atlases are prepared when the
    first scan is contoured, and kept for the next: open a library once.

    Args:
        cases: Each with a CT, and masks under names that tell their organs.
        site: A site file, with your own names and organs. By default, the one that the cases
            were read with.
    """

    def __init__(self, cases: Iterable[Case], *, site: AnyPath | None = None) -> None:
        self._atlases: dict[str, Case | Source] = {}
        self._paths: list[Path] = []
        self._sessions: dict[tuple[Client | None, frozenset[float]], Session] = {}
        for number, case in enumerate(cases, start=1):
            if not isinstance(case, Case):
                raise TypeError("Library() takes cases; for a folder, call Library.open(folder)")
            if (name := case.name or f"atlas_{number}") in self._atlases:
                raise InputError(f"two atlases are named {name!r}. Rename one")
            self._atlases[name] = _snapshot(case)
        self._site_file = full_path(site) if site else _site_file_of(self)
        self.site = read_site(self._site_file)

    @classmethod
    def open(cls, *folders: AnyPath, site: AnyPath | None = None) -> Self:
        """The library in a folder of cases. Several folders are used as one.

        Raises:
            InputError: A folder is missing, or holds no case.
        """
        library = cls((), site=site)
        library._paths = [full_path(folder) for folder in folders]
        library._atlases = {source.name: source for source in find_cases(library._paths)}
        return library

    @property
    def names(self) -> list[str]:
        """Of the atlases, in order."""
        return list(self._atlases)

    def __len__(self) -> int:
        return len(self._atlases)

    def __contains__(self, name: object) -> bool:
        return name in self._atlases

    def __getitem__(self, key: int | str) -> Case:
        if isinstance(key, slice):
            raise TypeError("for some of the atlases, make a Library(library[n] for n in ...)")
        atlas = self._atlases[key if isinstance(key, str) else self.names[key]]
        if isinstance(atlas, Case):
            return atlas
        return case_at(atlas, self._site_file, Choices(), as_atlas=True)

    def __iter__(self) -> Iterator[Case]:
        return (self[name] for name in self._atlases)

    def __repr__(self) -> str:
        return f"<Library of {len(self)} atlases>"

    def session(self, details_mm: Collection[float], client: "Client | None") -> Session:
        """The atlases as `contour` needs them: at these voxel sizes, on this client's workers."""
        if (key := (client, frozenset(details_mm))) not in self._sessions:
            library = self._prepared(_runner(client), sorted(details_mm))
            self._sessions[key] = Session(library, partial(learned, progress=_Logged()))
        return self._sessions[key]

    def _prepared(self, runner: Runner, details_mm: Sequence[float]) -> prepared.Library:
        if sources := [each for each in self._atlases.values() if isinstance(each, Source)]:
            library = load_library(runner, sources, self.site, Choices(), details_mm, _Logged())
            announce(library, _Logged())
            check_each_lends(self._paths, sources, library)
            return library
        made = {
            n: make_atlas(_patient(n, self[n]), self.site.dictionary, details_mm)
            for n in self.names
        }
        entries = {name: atlas.entry for name, atlas in made.items()}
        usable = {name: runner.send(atlas) for name, atlas in made.items() if atlas.masks}
        library = prepared.Library(entries, usable, Shelf(runner))
        announce(library, _Logged())
        return library


class _Logged(Progress):
    def notice(self, text: str) -> None:
        _log.warning(text)


def _runner(client: "Client | None") -> Runner:
    if client is None:
        return InProcess()
    from atlasseg.runtime.cluster.tasks import users_cluster

    return users_cluster(client, _Logged())


def _snapshot(case: Case) -> Case:
    """The atlases are prepared only once, so the caller's later changes must not seem to count."""
    if isinstance(case.structures, OnGrid):
        return case
    return replace(case, structures=dict(case.structures))


def _site_file_of(cases: Iterable[Case]) -> Path | None:
    read = [case.structures for case in cases if isinstance(case.structures, OnGrid)]
    if len(files := {each.site_file for each in read} - {None}) > 1:
        raise InputError("the cases were read with different site files. Give one as site")
    return next(iter(files), None)


def _patient(name: str, case: Case) -> Patient:
    check_ct(case.ct, f"atlas {name}")
    ct, stack = without_stack(case.ct)
    structures = as_structures(case.structures, ct.grid, f"atlas {name}")
    if read := case.read_from:
        return Patient(name, ct, structures, stack, read.patient_id, read.notices)
    return Patient(name, ct, structures, stack)
