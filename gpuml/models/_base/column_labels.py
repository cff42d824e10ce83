"""What to call a model's columns in text and pictures."""

from gpuml.models._base.estimator import Estimator


def column_labels(model: Estimator) -> list[str]:
    """Their names, or else their positions in the training table or file."""
    layout = getattr(model, "table_layout_", None)
    positions = range(model.columns_.count) if layout is None else layout.feature_positions
    return list(model.columns_.names or (f"column {position}" for position in positions))
