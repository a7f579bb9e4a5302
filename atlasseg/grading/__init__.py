"""The blind grading study."""
