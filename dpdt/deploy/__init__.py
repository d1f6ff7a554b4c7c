"""Takes a policy to a robot: ONNX export, the policy server, and the gate that a policy passes to go live."""
