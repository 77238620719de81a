"""Robust random cut trees (Guha, Mishra, Roy and Schrijvers, 2016)."""
