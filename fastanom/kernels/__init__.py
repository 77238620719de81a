"""Numba only: arrays in, `out` filled. No Arrow, no policy, no messages."""
