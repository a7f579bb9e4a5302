"""Structures that a site makes from others, by margins, unions and subtraction."""
