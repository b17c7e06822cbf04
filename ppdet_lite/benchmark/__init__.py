"""Measure speed and memory, optionally against a PaddleDetection checkout (the "peer").

Each measurement runs in its own process: `ours.py` or `peer.py`, which share `probe.py`.
"""
