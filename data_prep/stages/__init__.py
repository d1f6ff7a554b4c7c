"""This package holds the entry points of the DVC stages that make data."""
