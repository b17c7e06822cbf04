"""Configure a model for `--data`: its data sets, and a training recipe that suits them."""
