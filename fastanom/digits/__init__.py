"""Digit features, Benford tests, and telling made-up numbers from random ones."""
