"""Policies from pixels, beside those of LeRobot."""
