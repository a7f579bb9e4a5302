"""The errors whose message is meant for the user."""


class AtlassegError(Exception):
    """A fault that the message explains in full, so it needs no traceback."""


class InputError(AtlassegError):
    """A call or a file that cannot be used as it is."""


class RegistrationError(AtlassegError):
    """Two scans could not be aligned."""
