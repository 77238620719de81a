"""The table of rivals. Each module lists its `JOBS`."""
