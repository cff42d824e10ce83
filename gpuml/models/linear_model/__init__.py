"""Logistic regression and the linear SVM."""
