"""Language models and classifiers as ONNX graphs."""
