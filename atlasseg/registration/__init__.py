"""Finds the transform from a target scan to an atlas scan."""
