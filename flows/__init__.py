"""What starts work: the dpdt command, Prefect flows and sweeps."""
