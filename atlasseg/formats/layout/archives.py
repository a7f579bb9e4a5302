"""A case that is still in its zip file."""

import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

from atlasseg.formats.images.files import image_stem
from atlasseg.runtime.errors import InputError, reading
from atlasseg.runtime.paths import check_is_file

MAX_BYTES = 4 << 30
MAX_FILES = 20_000
_FILES_TRIED = 50


def is_archive(path: Path) -> bool:
    """By its name."""
    return path.suffix.lower() == ".zip" and not path.is_dir()


def may_be_case(path: Path) -> bool:
    """False for an archive of other things, or one that lies unpacked beside itself.

    A damaged one must fail as a case.
    """
    try:
        with reading(path), _opened(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            places = path.parent, path.with_suffix("")
            if any(all(_is_copy(m, place / m.filename) for m in members[:1]) for place in places):
                return False
            if any(image_stem(Path(member.filename)) for member in members):
                return True
            tried = members[:: len(members) // _FILES_TRIED + 1]
            return any(_is_dicom(archive, member) for member in tried)
    except InputError:
        return True


def _opened(path: Path) -> zipfile.ZipFile:
    check_is_file(path)
    archive = zipfile.ZipFile(path)
    # Older Windows programs write their own separator.
    for member in archive.infolist():
        member.filename = member.filename.replace("\\", "/")
    return archive


def _is_copy(member: zipfile.ZipInfo, file: Path) -> bool:
    is_alike = file.is_file() and file.stat().st_size == member.file_size
    return is_alike and zlib.crc32(file.read_bytes()) == member.CRC


def _is_dicom(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    with archive.open(member) as file:
        return member.filename.lower().endswith(".dcm") or file.read(132)[128:] == b"DICM"


class Unpacked:
    """An archive's files, in a private folder that goes when this object does.

    If `only` has paths within the archive, the other files stay packed.
    """

    def __init__(self, path: Path, only: Collection[Path] = ()) -> None:
        with reading(path, "Copy it again, or unpack it yourself"), _opened(path) as archive:
            members = [m for m in archive.infolist() if not only or Path(m.filename) in only]
            # zipfile stops each file at its stated size, so these sums can be trusted.
            if len(members) > MAX_FILES or sum(each.file_size for each in members) > MAX_BYTES:
                raise InputError(
                    f"{path}: is too large. The limits are {MAX_FILES:,} files and "
                    f"{MAX_BYTES >> 30} GiB unpacked. Unpack it, and give the case's folder"
                )
            scratch = tempfile.mkdtemp(prefix="atlasseg-")
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            self.archive, self.folder = path, Path(scratch, path.name)
            self.folder.mkdir()
            archive.extractall(self.folder, members)

    def in_users_words(self, error: InputError) -> InputError:
        """The error with the archive's path in place of the private folder's."""
        return InputError(str(error).replace(str(self.folder), str(self.archive)))
