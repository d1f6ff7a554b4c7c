"""Holds the two ways to start work: the command line and Prefect."""
