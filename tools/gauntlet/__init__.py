"""Runs the defaults beside their peers on many logs: python -m tools.gauntlet --help."""
