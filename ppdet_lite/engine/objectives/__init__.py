"""The built-in training methods besides a model's own loss."""
