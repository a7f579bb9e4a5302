"""Pictures, pages and tables for the person who reviews a result."""
