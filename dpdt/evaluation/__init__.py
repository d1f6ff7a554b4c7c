"""This package holds rollouts, offline measures, result rows and their statistics."""
