"""`Auto`, the default detector: an ensemble that needs no tuning."""
