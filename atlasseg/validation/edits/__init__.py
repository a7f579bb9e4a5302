"""What clinicians changed in our contours before they approved them."""
