"""Delimited text: from lines to cells, and from cells to typed columns."""
