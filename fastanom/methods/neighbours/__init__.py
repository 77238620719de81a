"""Local Outlier Factor and DBSCAN, and the exact search that they share."""
