"""Image files: each format's header, what a file holds, and label maps."""
