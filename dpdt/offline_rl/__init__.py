"""This package learns from outcomes and rewards: it selects episodes, and improves policies in world models."""
