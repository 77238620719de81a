"""Random Cut Forest: the detector, its trees, and its state in a stream."""
