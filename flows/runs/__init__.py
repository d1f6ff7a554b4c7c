"""One DVC experiment, run in a copy of the project. Nothing here imports Prefect."""
