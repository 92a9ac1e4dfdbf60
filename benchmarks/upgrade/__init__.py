"""The way from the last release to this checkout, on PostgreSQL and under load."""
