"""Conversion of a Paddle graph to ONNX."""
