"""This package holds episodes, the Zarr store, windows and normalisation."""
