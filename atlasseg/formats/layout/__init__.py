"""Finds the cases among a user's folders, and the parts of each."""
