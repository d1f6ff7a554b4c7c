"""Runs grids of experiments, and gathers their results."""
