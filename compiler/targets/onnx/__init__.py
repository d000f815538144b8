"""Private. The `.onnx` target."""
