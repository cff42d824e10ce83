"""Binning, growing and walking decision trees."""
