"""Rollouts, offline measures, result rows and their statistics."""
