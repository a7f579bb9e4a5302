"""The start pose and block matching."""
