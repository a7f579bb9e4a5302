"""Turns several atlases' warped contours of one organ into one."""
