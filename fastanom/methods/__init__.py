"""One module or folder for each method: its fit, its scorer and its detector."""
