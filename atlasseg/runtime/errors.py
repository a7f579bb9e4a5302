"""The errors whose message is meant for the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from atlasseg.runtime.text import as_text


class AtlassegError(Exception):
    """A fault that the message explains in full, so it needs no traceback."""

    def __str__(self) -> str:
        return as_text(super().__str__())


class InputError(AtlassegError):
    """A call or a file that cannot be used as it is."""


class RegistrationError(AtlassegError):
    """Two scans could not be aligned."""


def explained(error: Exception) -> str:
    """Any fault in one line. The traceback is for the log."""
    if isinstance(error, AtlassegError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory. Close other programs, or use fewer --workers"
    return as_text(f"unexpected fault: {error!r}")


def check_type(name: str, value: object, *kinds: type) -> None:
    """Refuse an argument that is of none of these classes."""
    if not isinstance(value, kinds):
        wanted = " or ".join(map(_class_name, kinds))
        text = f"{name} must be of type {wanted}, got {_class_name(type(value))}"
        if hasattr(kind := kinds[0], "from_sitk"):
            text += f". {kind.__name__}.from_sitk() and {kind.__name__}.from_nibabel() make one"
        raise TypeError(text)


def _class_name(kind: type) -> str:
    """With its package, since SimpleITK has an `Image` too."""
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")


@contextmanager
def reading(source: object, remedy: str = "Export or copy it again") -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one message that names the file."""
    try:
        yield
    except (AtlassegError, MemoryError):
        raise
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = " ".join(line.strip() for line in lines[-2:])[-300:].rstrip(".")
        raise InputError(f"{source}: cannot be read ({cause}). {remedy}") from error
