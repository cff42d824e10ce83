"""Random forests and boosting."""
