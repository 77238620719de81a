"""The encoder: from the input's columns to the numeric features that a scorer takes."""
