"""Sparse tables for tests."""

import numpy as np
from scipy import sparse


def documents(n_rows=150, n_columns=60, n_topics=3, n_words=8):
    """Rows of a few positive cells, most of them among their topic's columns, and the topics."""
    random, topics = np.random.default_rng(0), np.arange(n_rows) % n_topics
    columns = random.integers(n_columns // n_topics, size=(n_rows, n_words)) * n_topics
    is_stray = random.random(columns.shape) < 0.3
    columns += np.where(is_stray, random.integers(n_topics, size=columns.shape), topics[:, None])
    places = np.repeat(np.arange(n_rows), n_words), columns.ravel()
    values = random.uniform(0.2, 1, columns.size)
    return sparse.csr_array((values, places), shape=(n_rows, n_columns)), topics


def with_column(X, values):
    return sparse.hstack([X, values[:, None]], format="csr")
