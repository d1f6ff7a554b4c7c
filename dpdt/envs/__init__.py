"""Defines the suites of tasks and their Gymnasium environments."""
