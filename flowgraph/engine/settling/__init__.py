"""Loops without a delay: which they are, and the kernels that take them to a fixed point."""
