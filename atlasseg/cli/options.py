"""The options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Argument, Option

from atlasseg.cli.terminal import be_verbose

if TYPE_CHECKING:
    from atlasseg.formats.dicom.choice import Choices
    from atlasseg.formats.text.site import Site
    from atlasseg.runtime.cluster.tasks import Compute
    from atlasseg.workflows.options import Options

Out: TypeAlias = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write to.")]
Library: TypeAlias = Annotated[Path, Argument(metavar="LIB", help="A folder of contoured cases.")]
Atlases: TypeAlias = Annotated[
    list[Path], Option("--atlases", metavar="LIB", help="A folder of contoured cases. Repeatable.")
]
Pipeline: TypeAlias = Annotated[
    str, Option("--pipeline", metavar="NAME|FILE", help="A built-in recipe, or a TOML file.")
]
Pipelines: TypeAlias = Annotated[
    list[str] | None, Option("--pipeline", metavar="NAME|FILE", help="A recipe. Repeatable.")
]
Organs: TypeAlias = Annotated[
    list[str] | None, Option("--organ", metavar="NAME", help="Only this organ. Repeatable.")
]
SiteFile: TypeAlias = Annotated[
    Path | None, Option("--site", metavar="FILE", help="The site's names and derived structures.")
]
Merge: TypeAlias = Annotated[
    bool, Option("--merge", help="Write the case's own ROIs into the RTSTRUCT too, unchanged.")
]
Series: TypeAlias = Annotated[
    list[str] | None,
    Option(
        "--series",
        metavar="WHICH",
        help="Among several CTs: its UID, number, description, folder or file. Repeatable.",
    ),
]
StructureSets: TypeAlias = Annotated[
    list[str] | None,
    Option(
        "--structure-set",
        metavar="WHICH",
        help="Among several: its file, folder, label or UID. Repeatable.",
    ),
]
Workers: TypeAlias = Annotated[
    int | None,
    Option("--workers", metavar="N", help="Local workers. Default: as cores and memory allow."),
]
Scheduler: TypeAlias = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
]
Verbose: TypeAlias = Annotated[
    bool,
    Option("--verbose", callback=be_verbose, help="Show all that is logged, with tracebacks."),
]


@dataclass(frozen=True)
class Reading:
    """The options of every command that reads cases."""

    site: SiteFile = None
    series: Series = None
    structure_set: StructureSets = None

    def read_site(self) -> "Site":
        """The site file's contents, or the defaults if there is none."""
        from atlasseg.formats.text.site import read_site

        return read_site(self.site)

    def choices(self) -> "Choices":
        """The CTs and structure sets to take where a case has several."""
        from atlasseg.formats.dicom.choice import Choices

        return Choices(tuple(self.series or ()), tuple(self.structure_set or ()))


@dataclass(frozen=True)
class Computing:
    """The options of every command that runs on workers."""

    workers: Workers = None
    scheduler: Scheduler = None

    def compute(self) -> "Compute":
        """Raises `InputError` if the two contradict each other."""
        from atlasseg.runtime.cluster.tasks import Compute

        return Compute(self.workers, self.scheduler)


@dataclass(frozen=True)
class OnLibrary(Computing, Reading):
    """The options of every command that works on an atlas library."""

    organ: Organs = None

    def options(self, pipeline: str = "default") -> "Options":
        """As the workflows take them, with the recipe and the site file read."""
        from atlasseg.formats.text.recipes import read_recipe
        from atlasseg.workflows.options import Options

        return Options(
            compute=self.compute(),
            recipe=read_recipe(pipeline),
            organs=tuple(self.organ or ()),
            site=self.read_site(),
            choices=self.choices(),
        )
