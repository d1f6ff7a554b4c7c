"""Holds the settings: their schema, which alone defines the defaults, the presets, and YAML reading and editing."""
