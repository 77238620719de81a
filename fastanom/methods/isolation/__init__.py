"""Isolation Forest: the detector, the growing of its trees, and its scorer."""
