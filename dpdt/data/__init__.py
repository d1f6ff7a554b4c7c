"""Episodes, the Zarr store, windows and normalisation."""
