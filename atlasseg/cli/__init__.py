"""The command line. It parses, prints and shows progress."""
