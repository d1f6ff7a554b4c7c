"""Holds the Prefect flows, their deployments and the Prefect server."""
