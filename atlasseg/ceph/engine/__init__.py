"""Forests, features and the search that find landmarks."""
