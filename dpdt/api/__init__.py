"""Holds the public Python API: `train`, `load` and `Agent`."""
