"""Whole detectors: what a config's `architecture` names."""
