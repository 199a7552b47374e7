"""ONNX models on onnxruntime. The only importer of onnxruntime."""
