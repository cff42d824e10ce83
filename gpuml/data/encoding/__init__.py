"""Columns and labels of any type, as the numbers that kernels take."""
