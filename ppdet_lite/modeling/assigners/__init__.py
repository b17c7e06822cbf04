"""Label assignment: matching predictions to ground truth."""
