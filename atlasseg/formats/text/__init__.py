"""TOML, CSV and workbooks that users write."""
