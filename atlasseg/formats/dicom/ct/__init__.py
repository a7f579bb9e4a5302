"""CT series, in and out."""
