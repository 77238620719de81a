"""The random forest classifier."""
