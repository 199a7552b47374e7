"""Opening an ONNX model, giving it inputs and running it one node at a time. Knows of no second side."""
