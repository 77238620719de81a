"""The exact neighbour search, and the steps of LOF and DBSCAN that build on it."""
