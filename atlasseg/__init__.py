"""Multi-atlas contouring of head-and-neck organs at risk on planning CT."""

__version__ = "0.1.0"
