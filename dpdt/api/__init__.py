"""What users call: `train`, `load` and `Agent`."""
