"""Fully connected layers, for perceptrons and linear models."""
