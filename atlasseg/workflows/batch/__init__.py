"""Runs many cases through one session, and publishes each."""
