"""Gives each case an output folder that is its own, so that no other scan's result is replaced."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from atlasseg.contouring.results import Origin
from atlasseg.formats.result_files import read_origin
from atlasseg.formats.sources import Source
from atlasseg.imaging.cases import joint_digest
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import OutputFolder
from atlasseg.runtime.paths import real_path
from atlasseg.runtime.text import as_text

_DIGITS = 8


def place_of(source: Source) -> str:
    """The path by which a result knows its case again."""
    return as_text(real_path(source.path))


def unread_name(output: OutputFolder, source: Source) -> str:
    """What a case whose scan is unknown is called in the summary."""
    origin = Origin(source=place_of(source))
    return folder_name(output, source, origin, (), lambda a, b: a.source == b.source)


def folder_name(
    output: OutputFolder,
    source: Source,
    origin: Origin,
    reserved: Collection[str],
    is_same_case: Callable[[Origin, Origin], bool],
) -> str:
    """The folder that already has this case, or else the first free one.

    `reserved` are the names of the run's cases.
    """
    owner = read_origin(output.path / source.name)
    # More of the path tells nothing where every patient is exported to one place.
    longer = () if owner and owner.source == origin.source else source.longer_names
    code = joint_digest(origin.scan_digest, origin.patient_id, origin.series_uid, origin.source)
    coded = f"{source.name}_{code[:_DIGITS]}"
    names = [source.name, *(name for name in longer if name not in reserved), coded]
    for name in names:
        if (owner := read_origin(output.path / name)) and is_same_case(owner, origin):
            return name
    free = (n for n in names if not (output.is_taken(n) or read_origin(output.path / n)))
    return next(free, f"{source.name}_{code}")


def check_apart(sources: Sequence[Source], inputs: Sequence[Path], out: Path) -> None:
    """With the output beside the inputs, a case's folder could be an input itself."""
    above = {folder: path for path in inputs for folder in (real_path(path) / "x").parents}
    for source in sources:
        if path := above.get(real_path(out / source.name)):
            raise InputError(f"the output of {source.name} would go into {path}. Change --out")
