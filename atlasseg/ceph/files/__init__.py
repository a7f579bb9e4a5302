"""Points, tables, pictures and reports."""
