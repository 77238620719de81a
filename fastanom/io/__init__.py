"""Data to chunks, result writers and model files."""
