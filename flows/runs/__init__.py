"""Holds what the command line and Prefect share: projects, their copies, and DVC. Nothing here imports Prefect."""
