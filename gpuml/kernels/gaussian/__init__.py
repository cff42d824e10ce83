"""Gaussian densities and their estimation."""
