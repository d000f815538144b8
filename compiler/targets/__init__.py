"""Renders a `Definition` as torch, ONNX, C or Triton code. A target knows ops, and no repair or option."""
