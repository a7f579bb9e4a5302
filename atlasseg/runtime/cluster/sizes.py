"""Tells Dask what our values weigh, which is how it decides what to spill and what to move."""

import sys

from dask.sizeof import sizeof


def register_sizes() -> None:
    """An object of ours weighs what its attributes do. Dask would count only its shell."""
    # Our classes share no base, so the rule takes the place of Dask's last resort.
    last_resort = sizeof.dispatch(object)

    def weight_bytes(value: object) -> int:
        if not type(value).__module__.startswith("atlasseg."):
            return int(last_resort(value))
        attributes = getattr(value, "__dict__", {}).values()
        return sys.getsizeof(value) + sum(map(sizeof, attributes))

    sizeof.register(object, weight_bytes)
