"""Export to ONNX, in standard operators. Its modules need the `onnx` package."""
