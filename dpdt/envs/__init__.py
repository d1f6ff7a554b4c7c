"""Suites of tasks and their Gymnasium environments."""
