"""Holds the two ways to start work: the command line and Prefect."""

import atexit
import gc

# Prefect, DVC and torch make millions of lasting objects as they are imported. The garbage collector would walk them
# again and again, and once more at exit, which costs a quarter of a process's start.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
