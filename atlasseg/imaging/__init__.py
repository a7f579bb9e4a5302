"""Grids, images, masks, transforms and resampling, all in LPS millimetres."""
