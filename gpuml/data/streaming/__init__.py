"""Rows in chunks: where they lie, and passes over them."""
