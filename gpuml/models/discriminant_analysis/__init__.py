"""The normal Bayes classifier: quadratic discriminant analysis."""
