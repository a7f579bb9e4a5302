"""What `audit` says on tending a library: which atlases add most, and what more would help."""
