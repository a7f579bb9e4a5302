"""Decides which registrations and contours can be trusted."""
