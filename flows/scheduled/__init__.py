"""Prefect: the flows, their deployments and the server."""
