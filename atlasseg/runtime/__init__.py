"""Errors, compilation, the cluster and safe output."""
