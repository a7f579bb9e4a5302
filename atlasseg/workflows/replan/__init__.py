"""The `replan` command: from a patient's two cases to a folder of results."""
