"""Monitor: rows that are series in time."""
