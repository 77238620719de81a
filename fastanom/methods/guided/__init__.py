"""`Guided`: `Auto`, corrected by what people have said of some rows."""
