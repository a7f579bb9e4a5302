"""The dose that an organ gets on each of two contours. Start at `comparison.compare_dose`."""
