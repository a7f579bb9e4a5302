"""Python's garbage collector, in the processes that are ours."""

import gc


def collect_seldom() -> None:
    """By default it searches the whole heap again and again while the libraries are imported."""
    gc.set_threshold(50_000)
