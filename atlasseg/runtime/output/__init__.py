"""Output that appears whole, resumes, and replaces nothing of a user's."""
