"""Kernels that take each column alone: moments, exact quantiles and fences."""
