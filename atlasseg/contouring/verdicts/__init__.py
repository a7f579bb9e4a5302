"""Decides which contours can be trusted."""
