"""The detector contract, then one file for each method."""
