"""The deformation as users hold it: evaluated anywhere, inverted and composed."""
