"""A trained model as verified ONNX graphs, exact and in int8."""
