"""Kernels on decimal digits: spelling numbers out, their features, and Benford's codes."""
