"""Isolation Forest: the detector, and the model that it grows."""
