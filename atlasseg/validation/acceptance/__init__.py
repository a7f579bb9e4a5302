"""Whether a validation passes: its tolerances, its baseline and its verdict."""
