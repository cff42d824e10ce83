"""Imputing, one-hot coding and scaling."""
