"""Public data sets: where they are published, under what licence, and their checksums."""
