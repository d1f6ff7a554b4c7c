"""The entry points that DVC runs: a plan in, files out."""
