"""Mergeable summaries, thresholds and metrics."""
