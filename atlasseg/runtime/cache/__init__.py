"""The user's private cache: where it is, and how prepared values are kept in it."""
