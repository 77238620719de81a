"""Findings: a job's flagged rows, gathered by cause so that each cause is said once."""
