"""Primitives on rows in compressed sparse row (CSR) form."""
