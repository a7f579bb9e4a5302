"""The standard landmarks, and what is measured from them."""
