"""What passes between the node and the contouring process, and the files that decide a result."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from atlasseg.formats.dicom.files import walk
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.formats.text.site import read_site
from atlasseg.imaging.cases import joint_digest
from atlasseg.node.rules import Method
from atlasseg.runtime.errors import InputError
from atlasseg.workflows.options import Options

READY = "ready"
GLANCE_S = 0.1
# The process has this long to close its workers before it is ended by force.
GRACE_S = 10.0


@dataclass(frozen=True)
class Line:
    """For the log."""

    level: int
    text: str


@dataclass(frozen=True)
class Order:
    """Contour the series in the folder `images`, into a result of this name."""

    name: str
    images: Path
    method: Method
    notices: tuple[str, ...] = ()


def options_of(method: Method) -> Options:
    """With its recipe and site file read. Raises `InputError` on what is plainly wrong."""
    for library in method.atlases:
        if not library.exists():
            raise InputError(f"atlases: {library}: no such file or folder")
    options = Options(read_recipe(method.recipe), method.organs, read_site(method.site))
    options.asked_organs()
    return options


def files_digest(methods: Sequence[Method]) -> str:
    """Changes when a file of a library, a recipe or a site does. It reads none of them."""
    places = {path for m in methods for path in (*m.atlases, Path(m.recipe), m.site) if path}
    states = []
    for place in sorted(path for path in places if path.is_absolute()):
        files = [place]
        with suppress(InputError):
            files = [file for each in walk(place) for file in each]
        for file in files:
            with suppress(OSError):
                status = file.stat()
                states.append((str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return joint_digest(states)
