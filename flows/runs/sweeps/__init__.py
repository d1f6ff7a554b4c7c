"""Grids of experiments, and their gathered results."""
