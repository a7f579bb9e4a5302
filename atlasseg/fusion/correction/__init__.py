"""The corrector, which learns from a library where the atlases' vote goes wrong."""
