"""Distances between rows: packing, k-means and nearest neighbours."""
