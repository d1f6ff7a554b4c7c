"""What starts work, through two doors: the command line and Prefect."""
