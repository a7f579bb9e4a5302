"""Where to keep what is slow to make, safe to delete, and dangerous in a stranger's hands."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path


def private_cache() -> Path | None:
    """A folder that no other user can open or swap, or None if there can be none."""
    for place in (_in_home, _in_temporary_folder):
        with suppress(OSError, RuntimeError):
            folder = place()
            if folder and folder.is_absolute():
                folder = folder.parent.resolve() / folder.name
                folder.parent.mkdir(mode=0o700, exist_ok=True)
                folder.mkdir(mode=0o700, exist_ok=True)
                if _is_private(folder) and can_write_in(folder):
                    return folder
    return None


def can_write_in(folder: Path) -> bool:
    """Makes the folder if it is missing. Only trying tells, on a share or on Windows."""
    # Not `tempfile`, which on Windows takes a refusal for a name in use and tries without end.
    trial = folder / f"trial-{os.urandom(8).hex()}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError:
        return False
    return True


if sys.platform == "win32":

    def _in_home() -> Path:
        return Path(os.environ.get("LOCALAPPDATA", ""), "atlasseg")

    def _in_temporary_folder() -> Path | None:
        """It may be shared, and Python cannot tell whose a folder is."""
        return None

    def _is_private(folder: Path) -> bool:
        """Windows keeps others out of a user's profile."""
        return True

else:

    def _in_home() -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "atlasseg")

    def _in_temporary_folder() -> Path | None:
        return Path(tempfile.gettempdir(), f"atlasseg-cache-{os.geteuid()}")

    def _is_private(folder: Path) -> bool:
        """Its name is known, so a stranger may have made it, or a link or a folder above it."""
        own = folder.lstat()
        is_ours = stat.S_ISDIR(own.st_mode) and own.st_uid == os.geteuid()
        return is_ours and not own.st_mode & 0o077 and all(map(_keeps_names, folder.parents))

    def _keeps_names(folder: Path) -> bool:
        """Whether no other user can rename what is ours in this folder."""
        status = folder.stat()
        is_open = status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
        return status.st_uid in (0, os.geteuid()) and not is_open
