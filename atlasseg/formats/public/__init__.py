"""The public data sets that `fetch` downloads."""
