"""The entry points of the DVC stages that make data."""
