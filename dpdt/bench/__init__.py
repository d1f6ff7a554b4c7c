"""`dpdt bench`: our speed beside that of the usual implementation."""
