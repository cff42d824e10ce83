"""Rows in chunks: their sources, and passes over them."""
