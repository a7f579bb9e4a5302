"""RT Structure Sets and Segmentations, in and out."""
