"""The `.onnx` target."""
