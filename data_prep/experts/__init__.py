"""The policies that collected data comes from."""
