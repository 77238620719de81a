"""The kernels of `Auto`: views of the columns, the members' distances, and their parts."""
