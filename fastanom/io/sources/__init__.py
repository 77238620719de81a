"""Each kind of input as a `Source`. `inputs.open_source` chooses among them."""
