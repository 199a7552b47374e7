"""The sides of a comparison along a graph. `backend.py` says what a side does, and `runtime.py` what runs ONNX."""
