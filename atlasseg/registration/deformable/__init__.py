"""Free-form deformation by cubic B-splines."""
