"""Measuring speed and memory, alone or beside a PaddleDetection checkout.

Each measurement is a process of its own: `ours.py` or `peer.py`, which share `probe.py`.
"""
