"""A trained model as verified ONNX graphs, exact and in a lower precision."""
