"""Heads, which turn feature maps into predictions and compute their losses."""
