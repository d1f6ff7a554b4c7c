"""The settings: their schema with the only defaults, the presets, and the YAML file."""
