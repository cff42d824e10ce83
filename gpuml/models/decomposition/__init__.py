"""Variational Bayes PCA."""
