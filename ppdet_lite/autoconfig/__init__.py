"""Derive config values from the short flags, from the data, and from trained weights."""
