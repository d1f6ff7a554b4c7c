"""The door from Prefect: flows, deployments and the server."""
