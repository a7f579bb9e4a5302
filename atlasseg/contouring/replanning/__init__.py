"""Carries the contours of a patient's earlier CT to a new one, and judges each."""
