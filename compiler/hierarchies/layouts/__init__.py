"""The ways in which a table may hold a hierarchy. Each module yields the readings that fit a table."""
