"""Hugging Face models: download them, and convert them to our layer names without PyTorch."""
