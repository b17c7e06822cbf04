"""Heads turn feature maps into predictions, and know their losses."""
