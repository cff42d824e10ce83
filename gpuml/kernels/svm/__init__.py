"""Kernel matrices and solvers for support vector machines."""
