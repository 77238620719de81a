"""Series in time. A row of values is padded with zeros to a multiple of 8 columns."""
