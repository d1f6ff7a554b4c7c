"""This package makes stores: it holds the format readers, the experts and data collection."""
