"""A policy on its way to a robot: ONNX, the server, and the gate before going live."""
