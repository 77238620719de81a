"""Hotelling's T², plain and robust."""
