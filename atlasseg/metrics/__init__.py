"""Measures how well two contours agree."""
