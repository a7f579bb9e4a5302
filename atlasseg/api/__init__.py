"""What `import atlasseg` offers."""
