"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Argument, Option

from atlasseg.cli.terminal import be_verbose

if TYPE_CHECKING:
    from atlasseg.formats.dicom.choice import Choices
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
    Path | None, Option("--site", metavar="FILE", help="The site's names and colours, as TOML.")
]
Series: TypeAlias = Annotated[
    list[str] | None,
    Option(
        "--series",
        help="Among several CTs: its UID, number, description, folder or file. Repeatable.",
    ),
]
StructureSets: TypeAlias = Annotated[
    list[str] | None,
    Option("--structure-set", help="Among several: its file, folder, label or UID. Repeatable."),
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


def choices(series: Series, structure_sets: StructureSets) -> "Choices":
    from atlasseg.formats.dicom.choice import Choices

    return Choices(tuple(series or ()), tuple(structure_sets or ()))


def gathered(
    pipeline: str,
    organs: Organs,
    site: SiteFile,
    series: Series,
    structure_sets: StructureSets,
    workers: Workers,
    scheduler: Scheduler,
) -> "Options":
    from atlasseg.formats.text.recipes import read_recipe
    from atlasseg.formats.text.site import read_site
    from atlasseg.runtime.cluster.tasks import Compute
    from atlasseg.workflows.options import Options

    chosen, compute = choices(series, structure_sets), Compute(workers, scheduler)
    return Options(read_recipe(pipeline), tuple(organs or ()), read_site(site), chosen, compute)
