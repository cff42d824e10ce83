"""SHAP values: what each column adds to a model's output for a row."""
