"""What both doors share: projects, their copies, and DVC. Nothing here imports Prefect."""
