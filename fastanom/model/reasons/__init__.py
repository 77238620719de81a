"""Reasons: the input columns to blame for a row, what was expected in them, and a sentence."""
