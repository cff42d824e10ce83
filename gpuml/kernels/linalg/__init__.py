"""Moments, covariances, eigenvectors and low-rank products."""
