"""What a library teaches about itself: a corrector, and how good each contour is likely to be."""
