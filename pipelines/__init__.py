"""The recipes that ship with atlasseg."""
