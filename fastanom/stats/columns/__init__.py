"""Exact statistics of each column alone, and the outlier rules that rest on them."""
