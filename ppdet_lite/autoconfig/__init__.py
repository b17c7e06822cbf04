"""Configure a model for `--data`: its data sets, and a training recipe that suits them."""

from ppdet_lite.autoconfig.fitting import for_evaluation, for_training, has_stock_data

__all__ = ["for_evaluation", "for_training", "has_stock_data"]
